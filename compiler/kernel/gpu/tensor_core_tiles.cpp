// A block of a product on NVIDIA's tensor cores.
//
// Eight warps, as 2 x 4, each hold a part of the block, in *fragments* of 16 x 8 sums. Slices of
// the matrices go to shared memory in *chunks* of 16 bytes, by copies that pass no register and are
// awaited two slices later. A matrix that is computed, or a slice at its edge, is stored element by
// element instead.
//
// A slice keeps the orientation that its matrix has in memory, since `tg.load_matrices` can turn
// it. That op reads the same chunk of eight neighbouring runs. The chunks of each run are rotated
// so that those eight lie in different banks, which needs no padding.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/tile_product.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kWarpsDown = 2;
constexpr int64_t kWarpsAcross = 4;
constexpr int64_t kFragmentRows = 16;
constexpr int64_t kFragmentColumns = 8;
constexpr int64_t kSumsInFragment = 4;

constexpr int64_t kChunkBytes = 16;
constexpr int64_t kChunksInBanks = 8;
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
    int64_t leftBytes = kSlices * shape_.rows * kChunksInSlice * kChunkBytes;
    Side left = makeSide(factors.left, firstRow, shape_.rows, 0);
    Side right = makeSide(factors.right, firstColumn, shape_.columns, leftBytes);
    Index slices = ceilDiv(factors.depth, sliceDepth_);
    auto stage = [&](Index wanted) {
      workgroup_.ifBelow(wanted, slices, [&](Index slice) {
        stageSlice(left, slice, factors.depth);
        stageSlice(right, slice, factors.depth);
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
  /// A slice is made of *runs* of elements that are neighbours in memory.
  struct Side {
    const Matrix &matrix;
    Index firstLine;
    int64_t lines;
    int64_t runLength;
    Buffer slices;
  };

  Side makeSide(const Matrix &matrix, Index firstLine, int64_t lines, int64_t offsetBytes) {
    return {matrix, firstLine, lines, matrix.isAlongDepth ? sliceDepth_ : lines,
            workgroup_.pooled(factorType_, offsetBytes, kSlices * lines * sliceDepth_)};
  }

  Index firstOwnColumn() const { return warpColumn_ * (fragmentsAcross_ * kFragmentColumns); }

  /// Factors of 32 bits that lie along the lines are read one by one, from four runs and two chunks
  /// at once.
  bool isReadOneByOne(const Side &side) const {
    return factorType_.isF32() && !side.matrix.isAlongDepth;
  }

  Index offsetOf(const Side &side, Index slice, Index line, Index step) const {
    Index run = side.matrix.isAlongDepth ? line : step;
    Index along = side.matrix.isAlongDepth ? step : line;
    int64_t chunks = side.runLength / chunk_;
    Index rotation = isReadOneByOne(side)
                         ? run * 2
                         : floorDiv(run, std::max<int64_t>(kChunksInBanks / chunks, 1));
    Index chunk = mod(floorDiv(along, chunk_) + rotation, chunks);
    return mod(slice, kSlices) * (side.lines * sliceDepth_) + run * side.runLength +
           chunk * chunk_ + mod(along, chunk_);
  }

  /// The line and the step of the element with that number in a slice.
  static std::pair<Index, Index> placeOf(const Side &side, Index number) {
    std::pair place(floorDiv(number, side.runLength), mod(number, side.runLength));
    return side.matrix.isAlongDepth ? place : std::pair(place.second, place.first);
  }

  /// Where the chunk that starts there is, in a slice that is whole. The buffer is null unless the
  /// chunk is contiguous, and as well aligned as its buffer.
  Access sourceOf(const Side &side, Index line, Index step) const {
    Index lane = space_.lane(chunk_);
    Index lines = side.matrix.lines;
    line = side.firstLine + line;
    if (!side.matrix.isAlongDepth && mod(lines, chunk_).is(0))
      line = clampBelow(floorDiv(line, chunk_), floorDiv(lines, chunk_)) * chunk_;

    Access source = side.matrix.isAlongDepth
                        ? side.matrix.address(clampBelow(line, lines), step + lane)
                        : side.matrix.address(line + lane, step);
    if (!source.buffer.memref || source.buffer.element != factorType_)
      return {};
    Index offset = exposeLanes(source.offset);
    Index stride = offset.strideAlong(lane);
    if (!stride || !stride.is(1) || (offset - lane).isVarying() ||
        !mod(offset - lane, chunk_).is(0))
      return {};
    return {source.buffer, offset - lane};
  }

  void stageSlice(const Side &side, Index slice, Index depth) {
    Index chunks = space_.constant(side.lines * kChunksInSlice);
    auto sourceOfChunk = [&](Index number) {
      auto [line, step] = placeOf(side, number * chunk_);
      return sourceOf(side, line, slice * sliceDepth_ + step);
    };
    auto storeElements = [&] {
      workgroup_.forEach(chunks * chunk_, [&](Index number) {
        auto [line, step] = placeOf(side, number);
        Value element =
            paddedElement(side.matrix, side.firstLine + line, slice * sliceDepth_ + step, depth);
        builder_.store(side.slices, offsetOf(side, slice, line, step), narrow(element));
      });
      return Values();
    };
    auto copyChunks = [&] {
      for (int64_t first = 0; first < *chunks.constant(); first += workgroup_.threads()) {
        workgroup_.ifBelow(workgroup_.thread() + first, chunks, [&](Index number) {
          auto [line, step] = placeOf(side, number * chunk_);
          Access source = sourceOfChunk(number);
          Value to = builder_.valueOf(offsetOf(side, slice, line, step));
          tg::CopyAsyncOp::create(builder_, side.slices.memref, to, source.buffer.memref,
                                  builder_.valueOf(source.offset));
        });
      }
      return Values();
    };

    bool canCopy = true;
    for (int64_t first = 0; first < *chunks.constant(); first += workgroup_.threads())
      canCopy &= bool(sourceOfChunk(bounded(workgroup_.thread() + first, chunks)).buffer.memref);
    if (!canCopy) {
      storeElements();
      return;
    }

    Value source = sourceOfChunk(bounded(workgroup_.thread(), chunks)).buffer.memref;
    Value isWhole = tg::IsAlignedOp::create(builder_, source);
    auto require = [&](Index last, Index limit) {
      isWhole = builder_.createOrFold<arith::AndIOp>(isWhole, workgroup_.isBelow(last, limit));
    };
    require(slice * sliceDepth_ + (sliceDepth_ - 1), depth);
    if (!side.matrix.isAlongDepth && !mod(side.matrix.lines, chunk_).is(0))
      require(side.firstLine + (side.lines - 1), side.matrix.lines);
    builder_.branch(isWhole, copyChunks, storeElements);
  }

  /// An element was of the factors' type before it was widened, so this is exact.
  Value narrow(Value element) {
    if (element.getType() == factorType_)
      return element;
    if (auto widening = element.getDefiningOp<arith::ExtFOp>();
        widening && widening.getIn().getType() == factorType_)
      return widening.getIn();
    return arith::TruncFOp::create(builder_, factorType_, element);
  }

  /// Four squares of 8 lines by one chunk of depth, one register of each for each thread: the first
  /// and second 8 lines at `step`, and then the same a chunk deeper.
  Values loadSquares(const Side &side, Index slice, Index firstLine, int64_t step) {
    Values registers;
    if (isReadOneByOne(side)) {
      for (int64_t square = 0; square < 4; ++square) {
        Index line = firstLine + floorDiv(lane_, 4) + square % 2 * 8;
        Index place = offsetOf(side, slice, line, mod(lane_, 4) + (step + square / 2 * chunk_));
        registers.push_back(arith::BitcastOp::create(builder_, builder_.getI32Type(),
                                                     builder_.load(side.slices, place)));
      }
      return registers;
    }

    // Each thread names one run of one square.
    bool isAlongDepth = side.matrix.isAlongDepth;
    Index line = firstLine + mod(floorDiv(lane_, 8), 2) * 8;
    Index depth = floorDiv(lane_, 16) * chunk_ + step;
    (isAlongDepth ? line : depth) = (isAlongDepth ? line : depth) + mod(lane_, 8);
    SmallVector<Type> types(4, builder_.getI32Type());
    Value offset = builder_.valueOf(offsetOf(side, slice, line, depth));
    return tg::LoadMatricesOp::create(builder_, types, side.slices.memref, offset, !isAlongDepth)
        .getResults();
  }

  void multiply(const Side &left, const Side &right, Index slice, int64_t step, Values &sums) {
    SmallVector<Values> rights;
    for (int64_t across = 0; across < fragmentsAcross_; across += 2) {
      Values registers =
          loadSquares(right, slice, firstOwnColumn() + across * kFragmentColumns, step);
      rights.append({{registers[0], registers[2]}, {registers[1], registers[3]}});
    }

    for (int64_t down = 0; down < fragmentsDown_; ++down) {
      Index firstRow = (warpRow_ * fragmentsDown_ + down) * kFragmentRows;
      Values lefts = loadSquares(left, slice, firstRow, step);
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
