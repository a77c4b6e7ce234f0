// A block of a product of f16 on Vulkan's cooperative matrices.
//
// Which thread has which element of such a matrix is the device's secret. So all passes through one
// array of shared memory, 16 bytes at a time. First it holds a slice of both matrices, each as it
// lies in memory, while the next slice waits in registers. Then it holds the sums, a band of rows
// at a time, from where each thread takes its own as plain numbers.
//
// The terms of a slice are summed apart, and join the total by an ordinary addition. The error then
// does not depend on how the device rounds within its instruction.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/kernel/gpu/tile_product.h"
#include "compiler/kernel/sum_loop.h"
#include "format/cooperative_matrices.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kBandRows = format::kMatrixBandRows;
constexpr int64_t kChunkWords = 4;
constexpr int64_t kChunkHalves = 8;

static_assert(kBlockThreads == format::kMatrixThreads);

/// A slice of one matrix, as *runs* of elements that are neighbours in memory. A spare chunk after
/// each puts the same chunk of neighbouring runs in different banks.
struct Side {
  const Matrix &matrix;
  Index firstLine;
  int64_t lines;
  int64_t firstWord;

  int64_t runChunks() const {
    return (matrix.isAlongDepth ? kCooperativeSliceDepth : lines) / kChunkHalves;
  }
  int64_t chunks() const { return lines * kCooperativeSliceDepth / kChunkHalves; }
  int64_t strideWords() const { return (runChunks() + 1) * kChunkWords; }
  int64_t endWord() const { return firstWord + chunks() / runChunks() * strideWords(); }
  int64_t rounds() const { return llvm::divideCeilSigned(chunks(), kBlockThreads); }
};

class CooperativeTiles final : public TileProduct {
public:
  CooperativeTiles(Workgroup &workgroup, BlockSchedule shape)
      : TileProduct(workgroup, workgroup.builder().getF32Type(), shape),
        bandStride_(shape.columns + kChunkWords),
        words_(workgroup.shared(builder_.getI32Type(), kBandRows * bandStride_)),
        sumsInBand_(kBandRows * shape.columns / kBlockThreads),
        run_(std::min(shape.neighbours, sumsInBand_)) {}

  Values accumulate(ValueRange sums, const Factors &factors, Index firstRow,
                    Index firstColumn) override {
    Side left{factors.left, firstRow, shape_.rows, 0};
    Side right{factors.right, firstColumn, shape_.columns, left.endWord()};
    auto array = words_.memref.getDefiningOp<tg::SharedMemoryOp>();
    array.setCount(std::max<uint64_t>(array.getCount(), right.endWord()));

    Index slices = ceilDiv(factors.depth, kCooperativeSliceDepth);
    auto addStretch = [&](Index stretch, ValueRange before) {
      return addBlock(before, multiply(left, right, factors.depth,
                                       blockOf(slices, kProductBlockTerms, stretch)));
    };
    return SumLoop(builder_, SmallVector<Type>(sums.size(), sumType_))
        .run(ceilDiv(slices, kProductBlockTerms), 1, sums, addStretch);
  }

  /// As loops, so that the code that follows a run exists once.
  void forEachRun(ValueRange sums, VisitRun visit) override {
    builder_.loop(space_.constant(shape_.rows / kBandRows), [&](Index band) {
      Values ofBand = workgroup_.chooseRun(sums, sumsInBand_, band);
      builder_.loop(space_.constant(sumsInBand_ / run_), [&](Index run) {
        auto [row, column] = placeOfRun(run);
        visit(band * kBandRows + row, column, workgroup_.chooseRun(ofBand, run_, run));
      });
    });
  }

private:
  /// The row and the first column of one of this thread's runs of sums in a band.
  std::pair<Index, Index> placeOfRun(Index run) const {
    Index number = run * kBlockThreads + workgroup_.thread();
    int64_t inRow = shape_.columns / run_;
    return {floorDiv(number, inRow), mod(number, inRow) * run_};
  }

  /// Gives the block of sums over those slices.
  Value multiply(const Side &left, const Side &right, Index depth, VectorBuilder::Span slices) {
    auto fetch = [&](Index slice) {
      Values words = fetchSlice(left, slices.begin + slice, depth);
      words.append(fetchSlice(right, slices.begin + slice, depth));
      return words;
    };

    Value block =
        tg::MatrixSumsOp::create(builder_, flatMemref(sumType_), shape_.rows, shape_.columns);
    builder_.loop(slices.count, fetch(space_.constant(0)), [&](Index slice, ValueRange words) {
      putSlice(left, words.take_front(left.rounds() * kChunkWords));
      putSlice(right, words.drop_front(left.rounds() * kChunkWords));
      workgroup_.barrier();

      Values next = fetch(clampBelow(slice + 1, slices.count));
      tg::MultiplyMatricesOp::create(builder_, block, words_.memref, kCooperativeSliceDepth,
                                     left.strideWords(), !left.matrix.isAlongDepth, right.firstWord,
                                     right.strideWords(), right.matrix.isAlongDepth);
      workgroup_.barrier();
      return next;
    });
    return block;
  }

  /// This thread's chunks, as words.
  Values fetchSlice(const Side &side, Index slice, Index depth) {
    Values words;
    for (int64_t round = 0; round < side.rounds(); ++round) {
      Index chunk = mod(workgroup_.thread() + round * kBlockThreads, side.chunks());
      Index line = floorDiv(chunk, side.runChunks());
      Index step = mod(chunk, side.runChunks()) * kChunkHalves;
      if (!side.matrix.isAlongDepth)
        std::swap(line, step);

      Values elements = paddedRun(side.matrix, side.firstLine + line,
                                  slice * kCooperativeSliceDepth + step, depth, kChunkHalves);
      for (int64_t first = 0; first < kChunkHalves; first += 2)
        words.push_back(wordOf(elements[first], elements[first + 1]));
    }
    return words;
  }

  void putSlice(const Side &side, ValueRange words) {
    for (int64_t round = 0; round < side.rounds(); ++round) {
      Index wanted = workgroup_.thread() + round * kBlockThreads;
      workgroup_.ifBelow(wanted, space_.constant(side.chunks()), [&](Index chunk) {
        Index place = floorDiv(chunk, side.runChunks()) * side.strideWords() +
                      mod(chunk, side.runChunks()) * kChunkWords + side.firstWord;
        for (int64_t word = 0; word < kChunkWords; ++word)
          builder_.store(words_, place + word, words[round * kChunkWords + word]);
      });
    }
  }

  Value wordOf(Value low, Value high) {
    Value sixteen = arith::ConstantIntOp::create(builder_, builder_.getI32Type(), 16);
    Value lowBits = halfBitsOf(low);
    return arith::OrIOp::create(builder_, lowBits,
                                arith::ShLIOp::create(builder_, halfBitsOf(high), sixteen));
  }

  /// This costs nothing for an element that was only widened and padded.
  Value halfBitsOf(Value element) {
    if (auto padding = element.getDefiningOp<arith::SelectOp>()) {
      Value inside = halfBitsOf(padding.getTrueValue());
      return arith::SelectOp::create(builder_, padding.getCondition(), inside,
                                     halfBitsOf(padding.getFalseValue()));
    }
    auto widening = element.getDefiningOp<arith::ExtFOp>();
    Value half = widening && widening.getIn().getType().isF16()
                     ? widening.getIn()
                     : builder_.createOrFold<arith::TruncFOp>(builder_.getF16Type(), element);
    Value bits = builder_.createOrFold<arith::BitcastOp>(builder_.getI16Type(), half);
    return builder_.createOrFold<arith::ExtUIOp>(builder_.getI32Type(), bits);
  }

  Values addBlock(ValueRange before, Value block) {
    Values after;
    for (int64_t band = 0; band < shape_.rows / kBandRows; ++band) {
      tg::StoreMatricesOp::create(builder_, block, words_.memref, band, bandStride_);
      workgroup_.barrier();
      for (int64_t own = 0; own < sumsInBand_; ++own) {
        auto [row, column] = placeOfRun(space_.constant(own / run_));
        Value word = builder_.load(words_, row * bandStride_ + column + own % run_);
        Value sum = arith::BitcastOp::create(builder_, sumType_, word);
        after.push_back(arith::AddFOp::create(builder_, before[after.size()], sum));
      }
      workgroup_.barrier();
    }
    return after;
  }

  int64_t bandStride_;
  Buffer words_;
  /// Of one thread.
  int64_t sumsInBand_;
  int64_t run_;
};

} // namespace

std::unique_ptr<TileProduct> makeCooperativeTiles(Workgroup &workgroup, BlockSchedule shape) {
  return std::make_unique<CooperativeTiles>(workgroup, shape);
}

} // namespace tegula::gpu
