// Multiplies one block of a matrix product into scratch. contraction_schedule.h shows the loop
// nest.
//
// The microkernel takes both matrices from the element generator, so it reads packed weights,
// strided views and narrow types alike, where they are. Only a matrix whose addresses would slow
// the innermost loop is first copied to scratch, a block at a time.
//
// The depth is walked in *runs*, within which addresses move in equal steps. A matmul has one run.
// A convolution has one for each row of its window, which is how it needs no im2col copy.
#pragma once

#include "compiler/ir/analysis/reductions.h"
#include "compiler/kernel/accesses.h"
#include "compiler/kernel/cpu/contraction_schedule.h"
#include "compiler/kernel/cpu/word_dot.h"
#include "compiler/kernel/emitter.h"
#include "compiler/kernel/product.h"

namespace tegula::cpu {

/// A matrix in scratch, with the rows of the current block.
struct ScratchMatrix {
  Buffer buffer;
  Index rowStride;
  int64_t stepStride = 1;
};

class BlockProduct {
public:
  using Span = VectorBuilder::Span;

  /// Takes its scratch from `emitter`, and sets the builder's width. With `wholeRows`, a block is
  /// that many rows of all columns. `left` stands in for the product's left matrix.
  BlockProduct(Emitter &emitter, Product product, std::optional<int64_t> wholeRows = {},
               ScratchMatrix left = {});

  const ContractionSchedule &schedule() const { return schedule_; }
  ScratchMatrix sums() const { return sums_; }

  /// Makes this block the current one, and computes its sums. `epilogue` has the ops that follow
  /// the generic, if `finish` is to run them. With `steps`, a multiple of the register tile's
  /// columns, the rest of a given left matrix counts as zero.
  void multiply(Index batch, Span rows, Span columns, const Placement *epilogue = nullptr,
                Index steps = {});
  /// Runs the epilogue on the current block, and stores the kernel's results.
  void finish();

  /// Has each row's sums divided by its entry in `divisors`, which counts within the block.
  void divideRowsBy(Buffer divisors) { divisors_ = divisors; }

  /// The element of the generic's result. `row` and `column` count from the
  /// start of the matrix, and lie in the current block.
  mlir::Value element(Index row, Index column);

private:
  using Values = VectorBuilder::Values;

  /// Some vectors of columns, side by side.
  struct Strip {
    /// The first column, counted within the block.
    Index first;
    int64_t vectors = 0;
    /// For the last vector. Null if it is full.
    mlir::Value mask;
  };

  /// A place along the depth, counted within the block.
  struct Depth {
    Index run;
    Index step;
  };

  /// How a strip of the right matrix lies in memory, or that it is decoded as it streams by.
  enum class StripOrder : uint8_t { Unknown, Dense, ByStep, ByColumn, Streamed };

  /// The strip that comes after the current one, and the register tile that is requesting it.
  struct NextStrip {
    Index column;
    Depth depth;
    Index rowTile;
  };

  /// Of the matrices that a `tg.tile_matmul` reads in place.
  struct Strides {
    Index leftRow;
    Index leftStep;
    Index rightStep;
  };

  // block_product.cpp: what is read in place, and the loops around the microkernel.
  Position loopsAt(Index batch, Index row, Index column, Index run, Index step);
  AccessFinder probe(const Contraction::Side &side, Index column, Index step);
  Position position(Index row, Index column) const {
    return product_.positionAt(batch_, row, column);
  }
  void findRuns();
  std::optional<int64_t> rowStrideBytes();
  bool liesAlongRows();
  void chooseLayouts();
  void multiplyBlocks();
  void forEachStrip(llvm::function_ref<void(const Strip &)> body);
  void multiplyStrip(const Strip &strip);

  // block_banking.cpp
  void planBanking();
  void forEachSum(llvm::function_ref<void(Index place)> body);
  void bankIfDue();
  void addBanked(Index blocks);

  // block_prefetch.cpp
  AccessFinder accessesOf(const Contraction::Side &side, llvm::ArrayRef<Index> loops);
  void aimPrefetches(const Strip &strip, Index rowTile);
  void prefetchNextStrip(Index run, Index round, int64_t unroll);
  void prefetchStream(const Strip &strip, Depth depth, int64_t unroll);
  void prefetchRight(const Strip &strip, Index run, Index round, int64_t unroll);
  void prefetchEpilogue(const Strip &strip, Index firstRow, int64_t height);

  // block_weights.cpp
  bool hasPlainPanels() const;
  /// Nothing unless the right matrix comes from a decoder.
  std::optional<int64_t> stepsPerWord() const;
  /// Whether a decoder, if there is one, moves in equal steps from word to word of a run.
  bool decodesEvenly();
  void planWeights();
  /// Unless all `sums` of a tile are finite, gets them anew from `multiply`, with no scale put off.
  Values redoIfOverflown(const Values &sums, llvm::function_ref<Values()> multiply);
  /// The value `part` of the decoder's body.
  mlir::Value decodedPart(mlir::Value part, const Strip &strip, int64_t vector, Depth depth);

  // block_words.cpp
  void chooseWords(std::optional<int64_t> rows);
  void forgetSmallest();
  void noteSmallest(mlir::Value words);
  void multiplyStripUnlessTiny(const Strip &strip);
  bool multipliesSquares() const;
  Values multiplyRunInSquares(const Strip &strip, llvm::ArrayRef<Index> rows, Index run,
                              Values sums);

  // block_tile_matmul.cpp
  bool usesTileMatmul() const;
  std::optional<Access> storedAt(const Contraction::Side &side, llvm::ArrayRef<Index> loops);
  void chooseTileMatmulLayouts();
  void multiplyByTileMatmul(const Strip &strip);

  // microkernel.cpp
  Values multiplyRun(const Strip &strip, llvm::ArrayRef<Index> rows, Index run, const Values &sums);
  Values multiplyRuns(const Strip &strip, llvm::ArrayRef<Index> rows);
  void multiplyTile(const Strip &strip, Index firstRow, int64_t height, bool mayOverhang);
  bool multipliesByLane() const;
  Values multiplyRound(const Strip &strip, llvm::ArrayRef<Index> rows, Depth first, int64_t steps,
                       Values sums);
  void multiplyStep(const Strip &strip, Depth depth, Values &sums,
                    llvm::function_ref<LeftFactor(int64_t row)> left);

  // block_dots.cpp
  mlir::Value dotProducts(const Strip &strip, Index firstColumn, Index row);
  void multiplyByDots(const Strip &strip);

  // block_operands.cpp. Rows and columns count within the block.
  Index lanesOf(int64_t vector);
  Index placeOf(Depth depth) const;
  mlir::Value read(const Contraction::Side &side, Index row, Index column, Depth depth);
  mlir::Value readColumns(const Strip &strip, int64_t vector, Depth depth);
  mlir::Value leftElement(Index row, Depth depth);
  mlir::Value rightVector(const Strip &strip, int64_t vector, Depth depth);
  /// A vector along the depth for each of a vector's worth of columns.
  Values readSquare(const Strip &strip, Index firstColumn, Depth depth);
  void packRows();
  void packStrip(const Strip &strip);
  void transposeStrip(const Strip &strip);

  Emitter &emitter_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  Product product_;
  mlir::Type sumType_;
  ContractionSchedule schedule_;
  /// The dimensions of the depth before this one count runs, and the others the steps of a run.
  size_t firstStepDimension_ = 0;
  Index runCount_;
  Index runLength_;

  ScratchMatrix sums_;
  /// Laid out as `sums_`. Only for a depth of many blocks.
  Buffer banked_;
  ScratchMatrix givenLeft_;
  ScratchMatrix packedRows_;
  Buffer divisors_;
  Buffer packedStrip_;
  Strides strides_;
  bool transposesStrips_ = false;
  bool usesDots_ = false;
  StripOrder stripOrder_ = StripOrder::Unknown;

  /// Set if an element is a word of several steps, whose type then differs from that of the sums.
  std::optional<WordDot> dot_;
  mlir::Type elementType_;
  /// For words of bf16: the smallest that were packed, and whether the code in hand is for tiny
  /// ones.
  Buffer smallest_;
  bool keepsDenormals_ = false;
  /// The two factors of a decoded weight, if the scale is applied once for each run.
  mlir::Value unscaled_;
  mlir::Value scale_;

  // The current block.
  const Placement *epilogue_ = nullptr;
  Index batch_;
  Span rows_;
  Span columns_;
  Span runs_;
  Span steps_;
  Position depthGrid_;
  Index depthBlock_;
  NextStrip next_;
};

} // namespace tegula::cpu
