// A multiplier adds the products of a block's rows and one strip of its columns to their sums.
//
// Most keep a tile of sums in registers and differ only in the instruction that updates one vector
// of them. For those, microkernel.cpp writes the loops.
#pragma once

#include "compiler/kernel/cpu/product/sources.h"

namespace tegula::cpu {

class Prefetcher;

class Multiplier : public FactorReader {
public:
  using FactorReader::FactorReader;

  /// Called for each block of depth, once its rows can be read.
  virtual void startBlock(LeftSource &) {}
  virtual void multiply(const Strip &strip, LeftSource &left, RightSource &right) = 0;
};

/// The left factor of a row: one lane of a vector, or with no lane, what all of its lanes hold.
struct LeftFactor {
  mlir::Value vector;
  std::optional<int64_t> lane = std::nullopt;

  mlir::Value spread(VectorBuilder &builder) const;
};

/// As it is, this multiplies and adds in the type of the sums.
class RegisterMultiplier : public Multiplier {
public:
  using Multiplier::Multiplier;
  using Run = llvm::function_ref<Values(llvm::ArrayRef<Index> rows, const Values &sums)>;

  void multiply(const Strip &strip, LeftSource &left, RightSource &right) override;

  /// Adds one step's products of a row and a vector of columns to their `sums`.
  virtual mlir::Value multiplyAdd(LeftFactor left, mlir::Value right, mlir::Value sums);
  /// Calls `run`, which does the steps of one run. Meanwhile the sums may be in another order.
  virtual Values aroundRun(llvm::ArrayRef<Index> rows, const Values &sums, Run run) {
    return run(rows, sums);
  }
};

/// Gives the sums of a register tile over the block of depth, row after row.
using TileSums = llvm::function_ref<Values(llvm::ArrayRef<Index> rows, Prefetcher &)>;

struct TileRows {
  /// Among those of the strip.
  Index number;
  Index first;
  int64_t height = 0;
  /// Rows that overhang the block repeat its last one, and their sums are never read. Such a tile
  /// takes a register for the address of each row.
  bool mayOverhang = false;
};

/// Adds the sums of one register tile to the block's, or those of tiles that cover its rows.
void multiplyRegisterTile(ProductBlock &block, const Strip &strip, const TileRows &tile,
                          TileSums sumsOf);
void forEachRegisterTile(ProductBlock &block, const Strip &strip, TileSums sumsOf);

/// The one that the schedule names.
std::unique_ptr<Multiplier> makeMultiplier(ProductBlock &block);

std::unique_ptr<Multiplier> makeAlongDepth(ProductBlock &block);
std::unique_ptr<Multiplier> makeBytecodeTile(ProductBlock &block);
std::unique_ptr<Multiplier> makeGroupDot(ProductBlock &block);
std::unique_ptr<Multiplier> makeLaneDot(ProductBlock &block);
std::unique_ptr<Multiplier> makePairDot(ProductBlock &block);
std::unique_ptr<Multiplier> makeHalfDot(ProductBlock &block);
std::unique_ptr<Multiplier> makeMatrixDot(ProductBlock &block);
/// Uses `fast` only where it gives what arithmetic with denormals gives.
std::unique_ptr<Multiplier> guardDenormals(ProductBlock &block, std::unique_ptr<Multiplier> fast);

/// The same bits, as a vector of `element`, or of integers of so many `bits`.
mlir::Value recastLanes(VectorBuilder &builder, mlir::Value vector, mlir::Type element);
mlir::Value recastLanes(VectorBuilder &builder, mlir::Value vector, unsigned bits);

/// Adds vectors of integers, and keeps LLVM from adding the products of several steps to each other
/// first, which takes more registers than there are. `feature` is one that the kernel needs anyway.
mlir::Value addInOrder(VectorBuilder &builder, mlir::Value sums, mlir::Value products,
                       llvm::StringRef feature);

/// `count` lanes of `vector`, from `first` on and `stride` apart.
mlir::Value pickLanes(VectorBuilder &builder, mlir::Value vector, int64_t first, int64_t stride,
                      int64_t count);

} // namespace tegula::cpu
