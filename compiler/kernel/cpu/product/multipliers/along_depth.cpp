// A few rows times a matrix that lies along the depth, such as one query against a cache of keys.
// Turning that matrix would cost more than multiplying with it. So vectors run along the depth,
// each column has its own vector of sums, and only those are turned, at the end.
#include "compiler/kernel/cpu/product/multiplier.h"
#include "compiler/kernel/cpu/product/prefetcher.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

class AlongDepth : public Multiplier {
public:
  using Multiplier::Multiplier;

  void multiply(const Strip &strip, LeftSource &left, RightSource &) override {
    Buffer sums = block_.sums.buffer;
    builder_.loop(block_.space.constant(strip.vectors), [&](Index vector) {
      Index firstColumn = vector * builder_.width();
      builder_.loop(block_.rows.count, [&](Index row) {
        Index place = row * block_.sums.rowStride + strip.first + firstColumn + builder_.lane();
        requestShare(strip, firstColumn, row);
        Value dots = dotProducts(strip, left, firstColumn, row);
        Values totals = builder_.whenAny(block_.depthBlock, dots, [&] {
          return Values{arith::AddFOp::create(builder_, builder_.load(sums, place), dots)};
        });
        builder_.store(sums, place, totals.front());
      });
    });
  }

private:
  /// The rows take turns to prefetch for a vector's columns.
  void requestShare(const Strip &strip, Index firstColumn, Index row) {
    Prefetcher prefetcher(block_, strip, row);
    int64_t share = llvm::divideCeilSigned(builder_.width(), block_.schedule.blockRows);
    for (int64_t column = 0; column < share; ++column)
      prefetcher.requestAhead(firstColumn + row * share + column, {block_.zero(), block_.zero()},
                              block_.schedule.blockSteps);
  }

  Value dotProducts(const Strip &strip, LeftSource &left, Index firstColumn, Index row) {
    Values sums(builder_.width(), builder_.zero(builder_.vectorOf(elementType())));
    sums = builder_.loop(block_.runs.count, sums, [&](Index run, ValueRange before) {
      auto addSteps = [&](Index step, int64_t, Values &partial) {
        Depth depth{run, step - block_.steps.begin};
        Value factor = builder_.spread(left.element(row, depth));
        Values square = readSquare(block_, *this, strip, firstColumn, depth);
        for (auto [sum, right] : llvm::zip_equal(partial, square)) {
          Value next = vector::FMAOp::create(builder_, factor, builder_.spread(right), sum);
          Value mask = builder_.mask();
          sum = mask ? arith::SelectOp::create(builder_, mask, next, sum) : next;
        }
      };
      return builder_.vectorLoop(block_.steps, 1, before, addSteps);
    });
    return builder_.sumLanes(sums);
  }
};

} // namespace

std::unique_ptr<Multiplier> makeAlongDepth(ProductBlock &block) {
  return std::make_unique<AlongDepth>(block);
}

} // namespace tegula::cpu
