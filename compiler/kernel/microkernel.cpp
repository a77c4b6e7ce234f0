// The innermost loop of a BlockProduct, whose sums stay in registers.
#include "compiler/kernel/block_product.h"
#include "compiler/kernel/integer_dot.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula {
namespace {

Value multiplyAdd(VectorBuilder &builder, Value left, Value right, Value sum) {
  if (cast<VectorType>(sum.getType()).getElementType().isInteger())
    return arith::AddIOp::create(builder, sum, arith::MulIOp::create(builder, left, right));
  return vector::FMAOp::create(builder, left, right, sum);
}

} // namespace

/// Rows that overhang the block repeat its last one, and their sums are never read.
void BlockProduct::multiplyTile(const Strip &strip, Index firstRow, int64_t height,
                                bool mayOverhang) {
  Position rows;
  Position places;
  for (int64_t row = 0; row < height; ++row) {
    rows.push_back(mayOverhang ? min(firstRow + row, rows_.count - 1) : firstRow + row);
    for (int64_t vector = 0; vector < strip.vectors; ++vector)
      places.push_back((firstRow + row) * sums_.rowStride + strip.first + lanesOf(vector));
  }

  Values zeros(places.size(), builder_.zero(builder_.vectorOf(sumType_)));
  Values sums = builder_.whenAny(depthBlock_, zeros, [&] {
    return llvm::map_to_vector(places,
                               [&](Index place) { return builder_.load(sums_.buffer, place); });
  });

  sums = builder_.loop(runs_.count, sums, [&](Index run, ValueRange before) {
    if (!scale_)
      return multiplyRun(strip, rows, run, before);

    Values after = multiplyRun(strip, rows, run, zeros);
    for (int64_t vector = 0; vector < strip.vectors; ++vector) {
      Value scale = builder_.spread(decodedPart(scale_, strip, vector, {run, space_.constant(0)}));
      for (int64_t number = vector; number < std::ssize(after); number += strip.vectors)
        after[number] = multiplyAdd(builder_, after[number], scale, before[number]);
    }
    return after;
  });
  for (auto [place, sum] : llvm::zip_equal(places, sums))
    builder_.store(sums_.buffer, place, sum);
}

BlockProduct::Values BlockProduct::multiplyRun(const Strip &strip, ArrayRef<Index> rows, Index run,
                                               const Values &sums) {
  int64_t unroll = schedule_.stepUnroll;
  return builder_.loop(floorDiv(steps_.count, unroll), sums, [&](Index round, ValueRange before) {
    prefetchNextStrip(run, round);
    Values next(before);
    for (int64_t step = 0; step < unroll; ++step)
      multiplyStep(strip, rows, {run, round * unroll + step}, next);
    return next;
  });
}

void BlockProduct::multiplyStep(const Strip &strip, ArrayRef<Index> rows, Depth depth,
                                Values &sums) {
  Values rights(strip.vectors);
  Values lefts(rows.size());
  auto update = [&](size_t row, size_t vector) {
    if (!rights[vector])
      rights[vector] = builder_.spread(rightVector(strip, static_cast<int64_t>(vector), depth));
    if (!lefts[row])
      lefts[row] = builder_.spread(leftElement(rows[row], depth));
    Value &sum = sums[row * rights.size() + vector];
    if (pairedLoop_)
      sum =
          arith::AddIOp::create(builder_, sum, multiplyPairs(builder_, lefts[row], rights[vector]));
    else
      sum = multiplyAdd(builder_, lefts[row], rights[vector], sum);
  };

  // The smaller side is held in registers while the other passes through one.
  for (size_t number = 0; number < sums.size(); ++number) {
    if (lefts.size() >= rights.size())
      update(number / rights.size(), number % rights.size());
    else
      update(number % lefts.size(), number / lefts.size());
  }
}

} // namespace tegula
