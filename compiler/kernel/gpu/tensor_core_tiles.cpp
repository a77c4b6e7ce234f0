// A block of a product on NVIDIA's tensor cores.
//
// Eight warps, as 2 x 4, each hold a part of the block, in fragments of 16 x 8 sums. Slices of the
// matrices (slices.h) are asked for two turns before they are multiplied.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/slices.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kWarpsDown = 2;
constexpr int64_t kWarpsAcross = 4;

/// A slice is this deep, and one multiplication takes half of it.
constexpr int64_t kChunksInSlice = 4;
constexpr int64_t kSlices = 3;

class TensorCoreTiles final : public TileProduct {
public:
  TensorCoreTiles(Workgroup &workgroup, Type factorType, BlockSchedule shape)
      : TileProduct(workgroup, workgroup.builder().getF32Type(), shape), factorType_(factorType),
        chunk_(kChunkBytes / elementSizeBytes(factorType)), sliceDepth_(kChunksInSlice * chunk_),
        fragmentsDown_(shape.rows / kWarpsDown / kFragmentRows),
        fragmentsAcross_(shape.columns / kWarpsAcross / kFragmentColumns),
        lane_(mod(workgroup.thread(), kWarpThreads)),
        warpRow_(floorDiv(workgroup.thread(), kWarpThreads * kWarpsAcross)),
        warpColumn_(mod(floorDiv(workgroup.thread(), kWarpThreads), kWarpsAcross)) {}

  Values accumulate(ValueRange sums, const Factors &factors, Index firstRow,
                    Index firstColumn) override {
    SliceShape leftShape{shape_.rows, sliceDepth_, kSlices};
    Slices left(workgroup_, factorType_, leftShape, factors.left.isAlongDepth, 0);
    Slices right(workgroup_, factorType_, {shape_.columns, sliceDepth_, kSlices},
                 factors.right.isAlongDepth, leftShape.sizeBytes(factorType_));
    Index slices = ceilDiv(factors.depth, sliceDepth_);
    auto stage = [&](Index wanted) {
      workgroup_.ifBelow(wanted, slices, [&](Index slice) {
        left.bring(factors.left, factors.depth, firstRow, slice * sliceDepth_, slice);
        right.bring(factors.right, factors.depth, firstColumn, slice * sliceDepth_, slice);
      });
    };

    workgroup_.barrier();
    builder_.loop(space_.constant(kSlices - 1), [&](Index slice) {
      tg::AwaitCopiesOp::create(builder_, kSlices - 1);
      stage(slice);
    });
    int64_t instructions = sliceDepth_ / (2 * chunk_);
    Values after = forEachSlice(slices, instructions, sums, [&](Index slice, ValueRange before) {
      tg::AwaitCopiesOp::create(builder_, kSlices - 2);
      workgroup_.barrier();
      stage(slice + (kSlices - 1));

      Values running(before);
      for (int64_t step = 0; step < sliceDepth_; step += 2 * chunk_)
        multiply(left, right, slice, step, running);
      return running;
    });
    workgroup_.barrier();
    return after;
  }

  /// A thread has pairs of sums from several rows. They are dealt out anew through shared memory,
  /// one fragment of rows from each warp at a time.
  void forEachSum(ValueRange sums, Visit visit) override {
    constexpr int64_t kRows = kWarpsDown * kFragmentRows;
    Buffer dealt = workgroup_.pooled(sumType_, 0, kRows * shape_.columns);
    auto placeOf = [&](Index row, Index column) {
      Index rotation = floorDiv(mod(row, 8), 2) * kFragmentColumns + mod(row, 2);
      return row * shape_.columns + mod(column + rotation, shape_.columns);
    };

    builder_.loop(space_.constant(fragmentsDown_), [&](Index down) {
      for (int64_t number = 0; number < fragmentsAcross_ * kSumsInFragment; ++number) {
        Values candidates;
        for (int64_t other = 0; other < fragmentsDown_; ++other)
          candidates.push_back(sums[other * fragmentsAcross_ * kSumsInFragment + number]);
        int64_t within = number % kSumsInFragment;
        Index row = warpRow_ * kFragmentRows + floorDiv(lane_, 4) + within / 2 * 8;
        Index column = firstOwnColumn() + number / kSumsInFragment * kFragmentColumns +
                       mod(lane_, 4) * 2 + within % 2;
        builder_.store(dealt, placeOf(row, column), workgroup_.choose(candidates, down));
      }
      workgroup_.barrier();
      workgroup_.forEach(space_.constant(kRows * shape_.columns), [&](Index number) {
        Index row = floorDiv(number, shape_.columns);
        Index column = mod(number, shape_.columns);
        Index fragment = floorDiv(row, kFragmentRows) * fragmentsDown_ + down;
        visit(fragment * kFragmentRows + mod(row, kFragmentRows), column,
              builder_.load(dealt, placeOf(row, column)));
      });
      workgroup_.barrier();
    });
  }

private:
  Index firstOwnColumn() const { return warpColumn_ * (fragmentsAcross_ * kFragmentColumns); }

  void multiply(const Slices &left, const Slices &right, Index slice, int64_t step, Values &sums) {
    SmallVector<Values> rights;
    for (int64_t across = 0; across < fragmentsAcross_; across += 2) {
      Values registers = right.loadSquares(slice, firstOwnColumn() + across * kFragmentColumns,
                                           space_.constant(step));
      rights.append({{registers[0], registers[2]}, {registers[1], registers[3]}});
    }

    for (int64_t down = 0; down < fragmentsDown_; ++down) {
      Index firstRow = (warpRow_ * fragmentsDown_ + down) * kFragmentRows;
      Values lefts = left.loadSquares(slice, firstRow, space_.constant(step));
      for (int64_t across = 0; across < fragmentsAcross_; ++across) {
        MutableArrayRef<Value> own = MutableArrayRef(sums).slice(
            (down * fragmentsAcross_ + across) * kSumsInFragment, kSumsInFragment);
        auto mma = tg::MmaOp::create(builder_, ValueRange(own).getTypes(), factorType_, lefts,
                                     rights[across], own);
        llvm::copy(mma.getResults(), own.begin());
      }
    }
  }

  Type factorType_;
  /// In elements.
  int64_t chunk_;
  int64_t sliceDepth_;
  int64_t fragmentsDown_;
  int64_t fragmentsAcross_;
  Index lane_;
  Index warpRow_;
  Index warpColumn_;
};

} // namespace

std::unique_ptr<TileProduct> makeTensorCoreTiles(Workgroup &workgroup, Type factorType,
                                                 BlockSchedule shape) {
  return std::make_unique<TensorCoreTiles>(workgroup, factorType, shape);
}

} // namespace tegula::gpu
