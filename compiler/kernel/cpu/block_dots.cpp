// A BlockProduct of a few rows with a matrix that lies along the depth, such as one query against a
// cache of keys. Turning that matrix would cost more than multiplying with it. So vectors run along
// the depth, each column has its own vector of sums, and only those are turned, at the end.
#include "compiler/kernel/cpu/block_product.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {

Value BlockProduct::dotProducts(const Strip &strip, Index firstColumn, Index row) {
  Values sums(builder_.width(), builder_.zero(builder_.vectorOf(sumType_)));
  sums = builder_.loop(runs_.count, sums, [&](Index run, ValueRange before) {
    return builder_.vectorLoop(steps_, 1, before, [&](Index step, int64_t, Values &partial) {
      Depth depth{run, step - steps_.begin};
      Value left = builder_.spread(leftElement(row, depth));
      for (auto [sum, right] : llvm::zip_equal(partial, readSquare(strip, firstColumn, depth))) {
        Value next = vector::FMAOp::create(builder_, left, builder_.spread(right), sum);
        sum =
            builder_.mask() ? arith::SelectOp::create(builder_, builder_.mask(), next, sum) : next;
      }
    });
  });
  return builder_.sumLanes(sums);
}

void BlockProduct::multiplyByDots(const Strip &strip) {
  builder_.loop(space_.constant(strip.vectors), [&](Index vector) {
    Index firstColumn = vector * builder_.width();
    builder_.loop(rows_.count, [&](Index row) {
      Index place = row * sums_.rowStride + strip.first + firstColumn + builder_.lane();
      Value dots = dotProducts(strip, firstColumn, row);
      Values sums = builder_.whenAny(depthBlock_, dots, [&] {
        return Values{arith::AddFOp::create(builder_, builder_.load(sums_.buffer, place), dots)};
      });
      builder_.store(sums_.buffer, place, sums.front());
    });
  });
}

} // namespace tegula::cpu
