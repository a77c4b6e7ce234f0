// The innermost loop of a BlockProduct, whose sums stay in registers.
#include "compiler/kernel/cpu/block_product.h"
#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// Vectors of more lanes are of small integers, which have no multiply-add by lane.
constexpr int64_t kMostLanesByLane = 4;

Value add(VectorBuilder &builder, Value left, Value right) {
  if (cast<VectorType>(left.getType()).getElementType().isInteger())
    return arith::AddIOp::create(builder, left, right);
  return arith::AddFOp::create(builder, left, right);
}

Value multiplyAdd(VectorBuilder &builder, Value left, Value right, Value sum) {
  if (cast<VectorType>(sum.getType()).getElementType().isInteger())
    return arith::AddIOp::create(builder, sum, arith::MulIOp::create(builder, left, right));
  return vector::FMAOp::create(builder, left, right, sum);
}

SumLoop loopOver(VectorBuilder &builder, ValueRange sums) {
  Type type = dyn_cast<FloatType>(getElementTypeOrSelf(sums.front()));
  return {builder, SmallVector<Type>(sums.size(), type), SumLoop::kProductBlockTerms};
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

  Values sums = multiplyRuns(strip, rows);
  if (scale_)
    sums = redoIfOverflown(sums, [&] { return multiplyRuns(strip, rows); });

  // Summing each block of the depth by itself keeps the rounding error of a long sum small.
  sums = builder_.whenAny(depthBlock_, sums, [&] {
    Values totals;
    for (auto [place, sum] : llvm::zip_equal(places, sums))
      totals.push_back(add(builder_, builder_.load(sums_.buffer, place), sum));
    return totals;
  });
  for (auto [place, sum] : llvm::zip_equal(places, sums))
    builder_.store(sums_.buffer, place, sum);
}

BlockProduct::Values BlockProduct::multiplyRuns(const Strip &strip, ArrayRef<Index> rows) {
  Values zeros(rows.size() * strip.vectors, builder_.zero(builder_.vectorOf(sumType_)));
  SumLoop runs = loopOver(builder_, zeros);
  int64_t terms = scale_ ? 1 : runs.termsOf(steps_.count, 1);
  return runs.run(runs_.count, terms, zeros, [&](Index run, ValueRange before) {
    if (multipliesSquares())
      return multiplyRunInSquares(strip, rows, run, before);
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
}

BlockProduct::Values BlockProduct::multiplyRun(const Strip &strip, ArrayRef<Index> rows, Index run,
                                               const Values &sums) {
  int64_t unroll = schedule_.stepUnroll;
  if (multipliesByLane() && unroll == 1)
    unroll = builder_.width();

  Index rounds = floorDiv(steps_.count, unroll);
  auto doRound = [&](Index round, ValueRange before) {
    prefetchRight(strip, run, round, unroll);
    return multiplyRound(strip, rows, {run, round * unroll}, unroll, before);
  };
  Values most = loopOver(builder_, sums).run(rounds, unroll, sums, doRound);
  if (unroll == schedule_.stepUnroll || mod(runLength_, unroll).is(0))
    return most;
  return builder_.loop(mod(steps_.count, unroll), most, [&](Index step, ValueRange before) {
    return multiplyRound(strip, rows, {run, rounds * unroll + step}, 1, before);
  });
}

bool BlockProduct::multipliesByLane() const {
  return emitter_.machine().multipliesByLane && builder_.width() <= kMostLanesByLane;
}

/// Where a multiply-add can take a lane, one load serves several steps of a row, or else several
/// rows.
BlockProduct::Values BlockProduct::multiplyRound(const Strip &strip, ArrayRef<Index> rows,
                                                 Depth first, int64_t steps, Values sums) {
  int64_t lanes = builder_.width();
  bool takesRows = multipliesByLane() && packedRows_.stepStride != 1;
  bool takesSteps = multipliesByLane() && steps % lanes == 0;
  Values held(rows.size());

  for (int64_t step = 0; step < steps; ++step) {
    Depth depth{first.run, first.step + step};
    multiplyStep(strip, depth, sums, [&](int64_t row) -> LeftFactor {
      if (takesRows) {
        if (row % lanes == 0)
          held.front() = leftElement(rows[row] + builder_.lane(), depth);
        return {held.front(), row % lanes};
      }
      if (!takesSteps)
        return {builder_.spread(leftElement(rows[row], depth))};
      if (step % lanes == 0)
        held[row] =
            builder_.spread(leftElement(rows[row], {depth.run, depth.step + builder_.lane()}));
      return {held[row], step % lanes};
    });
  }
  return sums;
}

/// `left` is asked once for each row, in order.
void BlockProduct::multiplyStep(const Strip &strip, Depth depth, Values &sums,
                                function_ref<LeftFactor(int64_t row)> left) {
  Values rights(strip.vectors);
  SmallVector<LeftFactor> lefts(sums.size() / strip.vectors);
  auto update = [&](size_t row, size_t vector) {
    Value &right = rights[vector];
    if (!right)
      right = builder_.spread(rightVector(strip, static_cast<int64_t>(vector), depth));
    if (!lefts[row].vector)
      lefts[row] = left(static_cast<int64_t>(row));

    Value &sum = sums[row * rights.size() + vector];
    if (keepsDenormals_)
      sum = multiplyKeepingDenormals(builder_, *dot_, lefts[row].spread(builder_), right, sum);
    else if (dot_)
      sum = multiplyWords(builder_, *dot_, lefts[row], right, sum);
    else
      sum = multiplyAdd(builder_, lefts[row].spread(builder_), right, sum);
  };

  // The smaller side is held in registers while the other passes through one.
  for (size_t number = 0; number < sums.size(); ++number) {
    if (lefts.size() >= rights.size())
      update(number / rights.size(), number % rights.size());
    else
      update(number % lefts.size(), number / lefts.size());
  }
}

} // namespace tegula::cpu
