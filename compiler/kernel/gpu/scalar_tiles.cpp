// A block of a product by plain multiply-adds, for any type and any GPU.
//
// The threads form a square. Each has some neighbouring rows, which it reads from shared memory as
// one vector, and every sixteenth run of columns, so that neighbours read and store side by side.
// Shared memory holds two slices: the next is loaded into registers, this one is multiplied, and
// only then is the next one stored, so that the arithmetic hides the wait.
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/tile_product.h"
#include "compiler/schedule/gpu/neighbours.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kSliceDepth = 8;
/// After each step of a slice. Threads that store along the depth then reach different banks.
constexpr int64_t kPaddingBytes = 16;

class ScalarTiles final : public TileProduct {
public:
  ScalarTiles(Workgroup &workgroup, Type sumType, BlockSchedule shape)
      : TileProduct(workgroup, sumType, shape), left_(makeSlices(shape.rows)),
        right_(makeSlices(shape.columns)), ownRows_(shape.rows / kThreadsAcross),
        ownColumns_(shape.columns / kThreadsAcross), run_(shape.neighbours) {}

  Values accumulate(ValueRange sums, const Factors &given, Index firstRow,
                    Index firstColumn) override {
    Factors factors = given;
    factors.right.isAlongDepth |= factors.right.stepsInWord > 1;
    Index slices = ceilDiv(factors.depth, kSliceDepth);
    auto fetch = [&](Index slice) {
      Values left = fetchSlice(left_, factors.left, firstRow, slice, factors.depth);
      return std::pair(left, fetchSlice(right_, factors.right, firstColumn, slice, factors.depth));
    };
    auto put = [&](const std::pair<Values, Values> &fetched, Index slice) {
      putSlice(left_, factors.left, slice, fetched.first);
      putSlice(right_, factors.right, slice, fetched.second);
      workgroup_.barrier();
    };

    return builder_.whenAny(slices, sums, [&] {
      put(fetch(space_.constant(0)), space_.constant(0));
      return forEachSlice(slices, kSliceDepth, sums, [&](Index slice, ValueRange before) {
        auto next = fetch(clampBelow(slice + 1, slices));
        Values after = multiplySlice(before, slice);
        put(next, slice + 1);
        return after;
      });
    });
  }

  /// As loops, so that the code that follows a run exists once.
  void forEachRun(ValueRange sums, VisitRun visit) override {
    builder_.loop(space_.constant(ownRows_), [&](Index row) {
      Values ofRow;
      for (int64_t column = 0; column < ownColumns_; ++column)
        ofRow.push_back(workgroup_.choose(sums.slice(column * ownRows_, ownRows_), row));
      builder_.loop(space_.constant(ownColumns_ / run_), [&](Index run) {
        visit(rowOf(row), columnOf(run * run_), workgroup_.chooseRun(ofRow, run_, run));
      });
    });
  }

private:
  /// Two slices of one matrix, each as [step, line].
  struct Slices {
    Buffer buffer;
    int64_t lines;
    int64_t stepStride;

    Index offset(Index slice, Index step, Index line) const {
      return (mod(slice, 2) * kSliceDepth + step) * stepStride + line;
    }
  };

  Slices makeSlices(int64_t lines) {
    int64_t stepStride =
        lines + kPaddingBytes / sharedBytesOf(workgroup_.emitter().machine(), sumType_);
    return {workgroup_.shared(sumType_, 2 * kSliceDepth * stepStride), lines, stepStride};
  }

  Index rowOf(Index own) const {
    return floorDiv(workgroup_.thread(), kThreadsAcross) * ownRows_ + own;
  }

  Index columnOf(Index own) const {
    Index run = floorDiv(own, run_) * kThreadsAcross + mod(workgroup_.thread(), kThreadsAcross);
    return run * run_ + mod(own, run_);
  }

  /// What this thread copies of a slice: runs of neighbours in memory, by their first line and
  /// step.
  struct Share {
    SmallVector<std::pair<Index, Index>> starts;
    int64_t length;
  };

  Share shareOf(const Slices &slices, const Matrix &matrix) const {
    int64_t count = slices.lines * kSliceDepth / workgroup_.threads();
    // Neighbouring threads decode the words of neighbouring lines, each with one load and one
    // scale.
    if (Index thread = workgroup_.thread(); matrix.stepsInWord > 1 && matrix.isAlongDepth)
      return {{{mod(thread, slices.lines), floorDiv(thread, slices.lines) * count}}, count};
    Share share{{}, std::min({count, kAccessBytes / elementSizeBytes(sumType_), kSliceDepth / 2})};
    for (int64_t round = 0; round < count / share.length; ++round) {
      Index number = (workgroup_.thread() + round * workgroup_.threads()) * share.length;
      if (matrix.isAlongDepth)
        share.starts.emplace_back(floorDiv(number, kSliceDepth), mod(number, kSliceDepth));
      else
        share.starts.emplace_back(mod(number, slices.lines), floorDiv(number, slices.lines));
    }
    return share;
  }

  Values fetchSlice(const Slices &slices, const Matrix &matrix, Index firstLine, Index slice,
                    Index depth) {
    Values elements;
    Share share = shareOf(slices, matrix);
    for (auto [line, step] : share.starts)
      elements.append(
          paddedRun(matrix, firstLine + line, slice * kSliceDepth + step, depth, share.length));
    return elements;
  }

  void putSlice(const Slices &slices, const Matrix &matrix, Index slice, ValueRange elements) {
    Share share = shareOf(slices, matrix);
    int64_t stride = matrix.isAlongDepth ? slices.stepStride : 1;
    for (int64_t number = 0; number < std::ssize(elements); ++number) {
      auto [line, step] = share.starts[number / share.length];
      Index place = slices.offset(slice, step, line) + number % share.length * stride;
      builder_.store(slices.buffer, place, elements[number]);
    }
  }

  Values multiplySlice(ValueRange sums, Index slice) {
    auto step = [&](Index depth, ValueRange before) { return multiplyStep(before, slice, depth); };
    if (!shape_.isUnrolled)
      return builder_.loop(space_.constant(kSliceDepth), sums, step);

    Values running(sums);
    for (int64_t depth = 0; depth < kSliceDepth; ++depth)
      running = step(space_.constant(depth), running);
    return running;
  }

  /// The sums are in column-major order.
  Values multiplyStep(ValueRange before, Index slice, Index step) {
    Values lefts;
    for (int64_t row = 0; row < ownRows_; ++row)
      lefts.push_back(
          builder_.load(left_.buffer, left_.offset(slice, step, rowOf(space_.constant(row)))));

    Values after;
    for (int64_t column = 0; column < ownColumns_; ++column) {
      Index place = right_.offset(slice, step, columnOf(space_.constant(column)));
      Value right = builder_.load(right_.buffer, place);
      for (Value left : lefts)
        after.push_back(multiplyAdd(left, right, before[after.size()]));
    }
    return after;
  }

  Value multiplyAdd(Value left, Value right, Value sum) {
    if (sumType_.isInteger())
      return arith::AddIOp::create(builder_, sum, arith::MulIOp::create(builder_, left, right));
    if (workgroup_.emitter().machine().hasFusedMultiplyAdd)
      return math::FmaOp::create(builder_, left, right, sum);

    // The driver may fuse these two, and no others.
    constexpr auto kMayFuse = arith::FastMathFlags::contract;
    Value product = arith::MulFOp::create(builder_, left, right, kMayFuse);
    return arith::AddFOp::create(builder_, sum, product, kMayFuse);
  }

  Slices left_;
  Slices right_;
  int64_t ownRows_;
  int64_t ownColumns_;
  int64_t run_;
};

} // namespace

std::unique_ptr<TileProduct> makeScalarTiles(Workgroup &workgroup, Type sumType,
                                             BlockSchedule shape) {
  return std::make_unique<ScalarTiles>(workgroup, sumType, shape);
}

} // namespace tegula::gpu
