// One block of a matrix product, whose sums are spread over the registers of a workgroup.
//
// The depth is walked in steps. For each, the threads together copy a slice of both matrices to
// shared memory, and then each reads from there what its own sums need. Later slices are on their
// way while one is multiplied. The matrices come from the element generator, so a convolution is
// the same loop with other addresses, and needs no im2col copy.
#pragma once

#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/product.h"
#include "compiler/schedule/gpu/blocks.h"

#include <memory>

namespace tegula::gpu {

/// One side of a product. A *line* is a row of the left matrix, or a column of the right one.
struct Matrix {
  Index lines;
  /// In the type of the sums.
  std::function<mlir::Value(Index line, Index depth)> element;
  /// Where the element lies. The buffer is null if it is computed.
  std::function<Access(Index line, Index depth)> address;
  /// Whether neighbours in memory are neighbours in depth, and not in lines.
  bool isAlongDepth = true;
  /// Of weights in bundles: the neighbours in depth that one holds (words.h).
  int64_t stepsInWord = 1;
  /// Where that is. Null unless they are four bytes that need no decoding.
  std::function<Access(Index line, Index depth)> bundle = nullptr;
};

/// Both sides of one batch, over `depth` steps from `firstStep`.
struct Factors {
  Matrix left;
  Matrix right;
  Index depth;
};

Factors factorsOf(Emitter &emitter, const Product &product, Index batch, Index firstStep,
                  Index depth);

BlockFacts blockFacts(const Product &product);

/// The workgroup has `kBlockThreads`, all of which must make each call.
class TileProduct {
public:
  using Visit = llvm::function_ref<void(Index row, Index column, mlir::Value sum)>;
  using VisitRun = llvm::function_ref<void(Index row, Index firstColumn, mlir::ValueRange sums)>;

  static std::unique_ptr<TileProduct> create(Workgroup &workgroup, const Product &product,
                                             BlockSchedule shape);

  TileProduct(const TileProduct &) = delete;
  TileProduct &operator=(const TileProduct &) = delete;
  virtual ~TileProduct() = default;

  /// This thread's sums, before any step.
  Values zeros() const;
  /// Adds the block of `factors` that starts at that row and column.
  virtual Values accumulate(mlir::ValueRange sums, const Factors &factors, Index firstRow,
                            Index firstColumn) = 0;
  /// Hands out the sums, neighbours in a row to neighbouring threads. Each gets a run of up to the
  /// schedule's `neighbours`, which starts at a multiple of its length. Rows and columns count
  /// within the block, and may lie outside the matrix.
  virtual void forEachRun(mlir::ValueRange sums, VisitRun visit) = 0;
  /// The same, one sum at a time.
  void forEachSum(mlir::ValueRange sums, Visit visit);

protected:
  TileProduct(Workgroup &workgroup, mlir::Type sumType, BlockSchedule shape)
      : workgroup_(workgroup), builder_(workgroup.builder()), space_(workgroup.emitter().space()),
        sumType_(sumType), shape_(shape) {}

  /// The loop over the slices of the depth, each of which adds `terms` to each sum. Beside sums of
  /// floats, it can carry integers.
  Values forEachSlice(Index slices, int64_t terms, mlir::ValueRange sums,
                      VectorBuilder::LoopBody body);

  /// `length` neighbours in memory, which start at a multiple of that. Lines past the last repeat
  /// others, and steps past the depth are zero.
  Values paddedRun(const Matrix &matrix, Index line, Index step, Index depth, int64_t length) const;

  Workgroup &workgroup_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  mlir::Type sumType_;
  BlockSchedule shape_;
};

std::unique_ptr<TileProduct> makeScalarTiles(Workgroup &workgroup, mlir::Type sumType,
                                             BlockSchedule shape);
std::unique_ptr<TileProduct> makeCooperativeTiles(Workgroup &workgroup, BlockSchedule shape);
/// `factorType` is f16, bf16, or f32 to be multiplied as TF32.
std::unique_ptr<TileProduct> makeTensorCoreTiles(Workgroup &workgroup, mlir::Type factorType,
                                                 BlockSchedule shape);
/// For a product of bytes (words.h).
std::unique_ptr<TileProduct> makeByteTiles(Workgroup &workgroup, const Product &product,
                                           BlockSchedule shape);

/// Runs the ops after the product on `sum`, and stores the kernel's results, if it is in the
/// matrix.
void finishSum(Workgroup &workgroup, const Product &product, const Placement &epilogue, Index batch,
               Index row, Index column, mlir::Value sum);

/// The most neighbouring sums of a row whose accesses `finishSums` can merge.
int64_t neighboursOfEpilogue(Emitter &emitter, const Product &product, const Placement &epilogue);

/// As `finishSum`, for up to that many neighbours. `firstColumn` is a multiple of their number.
void finishSums(Workgroup &workgroup, const Product &product, const Placement &epilogue,
                Index batch, Index row, Index firstColumn, mlir::ValueRange sums);

} // namespace tegula::gpu
