// A block of a product by plain multiply-adds, for any type and any GPU.
//
// The threads form a square. Each has some neighbouring rows, which it reads from shared memory as
// one vector, and every sixteenth column, so that neighbours read and store side by side. Shared
// memory holds two slices: the next is loaded into registers, this one is multiplied, and only then
// is the next one stored, so that the arithmetic hides the wait.
#include "compiler/kernel/gpu/tile_product.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kThreadsAcross = 16;
constexpr int64_t kSliceDepth = 8;
/// After each step of a slice. Threads that store along the depth then reach different banks.
constexpr int64_t kPaddingBytes = 16;

class ScalarTiles final : public TileProduct {
public:
  ScalarTiles(Workgroup &workgroup, Type sumType, BlockSchedule shape)
      : TileProduct(workgroup, sumType, shape), left_(makeSlices(shape.rows)),
        right_(makeSlices(shape.columns)), ownRows_(shape.rows / kThreadsAcross),
        ownColumns_(shape.columns / kThreadsAcross) {}

  Values accumulate(ValueRange sums, const Factors &factors, Index firstRow,
                    Index firstColumn) override {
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

  /// As loops, so that the code that follows a sum exists once.
  void forEachSum(ValueRange sums, Visit visit) override {
    builder_.loop(space_.constant(ownRows_), [&](Index row) {
      Values ofRow;
      for (int64_t column = 0; column < ownColumns_; ++column)
        ofRow.push_back(workgroup_.choose(sums.slice(column * ownRows_, ownRows_), row));
      builder_.loop(space_.constant(ownColumns_), [&](Index column) {
        visit(rowOf(row), columnOf(column), workgroup_.choose(ofRow, column));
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
    return own * kThreadsAcross + mod(workgroup_.thread(), kThreadsAcross);
  }

  /// The lines and steps of the elements that this thread copies.
  SmallVector<std::pair<Index, Index>> shareOf(const Slices &slices, const Matrix &matrix) const {
    SmallVector<std::pair<Index, Index>> share;
    for (int64_t first = 0; first < slices.lines * kSliceDepth; first += workgroup_.threads()) {
      Index number = workgroup_.thread() + first;
      if (matrix.isAlongDepth)
        share.emplace_back(floorDiv(number, kSliceDepth), mod(number, kSliceDepth));
      else
        share.emplace_back(mod(number, slices.lines), floorDiv(number, slices.lines));
    }
    return share;
  }

  Values fetchSlice(const Slices &slices, const Matrix &matrix, Index firstLine, Index slice,
                    Index depth) {
    Values elements;
    for (auto [line, step] : shareOf(slices, matrix))
      elements.push_back(
          paddedElement(matrix, firstLine + line, slice * kSliceDepth + step, depth));
    return elements;
  }

  void putSlice(const Slices &slices, const Matrix &matrix, Index slice, ValueRange elements) {
    for (auto [place, element] : llvm::zip_equal(shareOf(slices, matrix), elements))
      builder_.store(slices.buffer, slices.offset(slice, place.second, place.first), element);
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
};

} // namespace

std::unique_ptr<TileProduct> makeScalarTiles(Workgroup &workgroup, Type sumType,
                                             BlockSchedule shape) {
  return std::make_unique<ScalarTiles>(workgroup, sumType, shape);
}

} // namespace tegula::gpu
