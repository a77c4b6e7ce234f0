// A block of a product on NVIDIA's tensor cores.
//
// Eight warps, as 2 x 4, each hold a part of the block, in fragments of 16 x 8 sums. Slices of the
// matrices (slices.h) are asked for some turns before they are multiplied, and the factors of a
// step are read from them one step ahead. So the tensor cores have work while the warps wait for
// the next slice. Bytes are taken four at a time, as words, which then lie just as TF32 does.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/slices.h"
#include "compiler/kernel/gpu/words.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kWarpsDown = 2;
constexpr int64_t kWarpsAcross = 4;
/// The registers that one load from `Slices` fills.
constexpr int64_t kSquares = 4;

class TensorCoreTiles final : public TileProduct {
public:
  TensorCoreTiles(Workgroup &workgroup, Type factorType, BlockSchedule shape,
                  std::optional<ByteFactors> bytes = std::nullopt)
      : TileProduct(workgroup, bytes ? factorType : workgroup.builder().getF32Type(), shape),
        factorType_(factorType), bytes_(bytes),
        sliceDepth_(shape.sliceBytes / elementSizeBytes(factorType)),
        fragmentsDown_(shape.rows / kWarpsDown / kFragmentRows),
        fragmentsAcross_(shape.columns / kWarpsAcross / kFragmentColumns),
        lane_(mod(workgroup.thread(), kWarpThreads)),
        warpRow_(floorDiv(workgroup.thread(), kWarpThreads * kWarpsAcross)),
        warpColumn_(mod(floorDiv(workgroup.thread(), kWarpThreads), kWarpsAcross)) {}

  Values accumulate(ValueRange sums, const Factors &given, Index firstRow,
                    Index firstColumn) override {
    Factors factors = bytes_ ? inWords(workgroup_, given) : given;
    factors.right.isAlongDepth |= factors.right.stepsInWord > 1;
    int64_t stages = shape_.slices;
    SliceShape leftShape{shape_.rows, sliceDepth_, stages};
    Slices left(workgroup_, factorType_, leftShape, factors.left.isAlongDepth, 0);
    Slices right(workgroup_, factorType_, {shape_.columns, sliceDepth_, stages},
                 factors.right.isAlongDepth, leftShape.sizeBytes(factorType_));
    Index slices = ceilDiv(factors.depth, sliceDepth_);
    auto stage = [&](Index wanted) {
      workgroup_.ifBelow(wanted, slices, [&](Index slice) {
        left.bring(factors.left, factors.depth, firstRow, slice * sliceDepth_, slice);
        right.bring(factors.right, factors.depth, firstColumn, slice * sliceDepth_, slice);
      });
    };
    // After the last slice, this reads what is left in a stage, and nothing uses it.
    auto startSlice = [&](Index slice) {
      tg::AwaitCopiesOp::create(builder_, stages - 2);
      workgroup_.barrier();
      return loadStep(left, right, slice, 0);
    };

    workgroup_.barrier();
    builder_.loop(space_.constant(stages - 1), [&](Index slice) {
      tg::AwaitCopiesOp::create(builder_, stages - 1);
      stage(slice);
    });
    Values carried(sums);
    carried.append(startSlice(space_.constant(0)));

    int64_t steps = sliceDepth_ / left.stepDepth();
    carried = forEachSlice(slices, steps, carried, [&](Index slice, ValueRange before) {
      Values running(before.take_front(sums.size()));
      Values loaded(before.drop_front(sums.size()));
      stage(slice + (stages - 1));
      for (int64_t next = 1; next <= steps; ++next) {
        Values ahead = next < steps ? loadStep(left, right, slice, next) : startSlice(slice + 1);
        multiply(std::exchange(loaded, ahead), running);
      }
      running.append(loaded);
      return running;
    });
    workgroup_.barrier();
    carried.truncate(sums.size());
    return carried;
  }

  /// A thread has pairs of sums from several rows. They are dealt out anew through shared memory,
  /// one fragment of rows from each warp at a time.
  void forEachRun(ValueRange sums, VisitRun visit) override {
    constexpr int64_t kRows = kWarpsDown * kFragmentRows;
    Buffer dealt = workgroup_.pooled(sumType_, 0, kRows * dealtStride());
    int64_t length = shape_.neighbours;
    int64_t runs = shape_.columns / length;

    builder_.loop(space_.constant(fragmentsDown_), [&](Index down) {
      Values own = workgroup_.chooseRun(sums, fragmentsAcross_ * kSumsInFragment, down);
      for (int64_t number = 0; number < std::ssize(own); ++number) {
        int64_t within = number % kSumsInFragment;
        Index row = warpRow_ * kFragmentRows + floorDiv(lane_, 4) + within / 2 * 8;
        Index column = firstOwnColumn() + number / kSumsInFragment * kFragmentColumns +
                       mod(lane_, 4) * 2 + within % 2;
        builder_.store(dealt, dealtPlace(row, column), own[number]);
      }
      workgroup_.barrier();

      workgroup_.forEach(space_.constant(kRows * runs), [&](Index number) {
        Index row = floorDiv(number, runs);
        Index column = mod(number, runs) * length;
        Values run;
        for (int64_t neighbour = 0; neighbour < length; ++neighbour)
          run.push_back(builder_.load(dealt, dealtPlace(row, column + neighbour)));
        Index fragment = floorDiv(row, kFragmentRows) * fragmentsDown_ + down;
        visit(fragment * kFragmentRows + mod(row, kFragmentRows), column, run);
      });
      workgroup_.barrier();
    });
  }

private:
  Index firstOwnColumn() const { return warpColumn_ * (fragmentsAcross_ * kFragmentColumns); }

  /// The rows of a fragment then lie in different banks.
  int64_t dealtStride() const { return shape_.columns + kFragmentColumns; }

  /// A run of eight is read in halves. Those swap places in every second round of the banks, so
  /// that eight threads reach all banks.
  Index dealtPlace(Index row, Index column) const {
    Index half = mod(floorDiv(column, 4) + floorDiv(column, kWarpThreads), 2);
    return row * dealtStride() + floorDiv(column, 8) * 8 + half * 4 + mod(column, 4);
  }

  /// The factors of one multiplication: the left ones of each fragment down, then the right ones of
  /// each two across.
  Values loadStep(const Slices &left, const Slices &right, Index slice, int64_t step) const {
    Index depth = space_.constant(step * left.stepDepth());
    Values factors;
    for (int64_t down = 0; down < fragmentsDown_; ++down)
      factors.append(
          left.loadLeft(slice, (warpRow_ * fragmentsDown_ + down) * kFragmentRows, depth));
    for (int64_t across = 0; across < fragmentsAcross_; across += 2)
      factors.append(right.loadRight(slice, firstOwnColumn() + across * kFragmentColumns, depth));
    return factors;
  }

  void multiply(ArrayRef<Value> factors, MutableArrayRef<Value> sums) {
    for (int64_t down = 0; down < fragmentsDown_; ++down) {
      for (int64_t across = 0; across < fragmentsAcross_; ++across) {
        int64_t right = fragmentsDown_ * kSquares + across * 2;
        MutableArrayRef<Value> own =
            sums.slice((down * fragmentsAcross_ + across) * kSumsInFragment, kSumsInFragment);
        ValueRange lefts = factors.slice(down * kSquares, kSquares);
        ValueRange rights = factors.slice(right, 2);
        TypeRange types = ValueRange(own);
        Operation *mma =
            bytes_ ? tg::MmaBytesOp::create(builder_, types, lefts, rights, own,
                                            bytes_->isLeftUnsigned, bytes_->isRightUnsigned)
                         .getOperation()
                   : tg::MmaOp::create(builder_, types, factorType_, lefts, rights, own);
        llvm::copy(mma->getResults(), own.begin());
      }
    }
  }

  Type factorType_;
  std::optional<ByteFactors> bytes_;
  /// In elements.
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

std::unique_ptr<TileProduct> makeByteTiles(Workgroup &workgroup, const Product &product,
                                           BlockSchedule shape) {
  return std::make_unique<TensorCoreTiles>(workgroup, workgroup.builder().getI32Type(), shape,
                                           byteFactorsOf(product));
}

} // namespace tegula::gpu
