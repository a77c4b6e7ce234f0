// Where a multiplier gets the two matrices of a block.
//
// A source in place asks the element generator, so it reads packed weights, strided views and
// narrow types alike, where they are. A matrix whose addresses would slow the innermost loop has a
// source that first copies it to scratch.
#pragma once

#include "compiler/kernel/cpu/product/block.h"

#include <memory>

namespace tegula::cpu {

/// The form in which a multiplier takes its factors. By default it is that of the sums.
class FactorReader {
public:
  explicit FactorReader(ProductBlock &block) : block_(block), builder_(block.builder) {}
  virtual ~FactorReader() = default;

  virtual mlir::Type elementType() const { return block_.plan.sumType; }
  /// One step of `side`, in the iteration `loops`.
  virtual mlir::Value read(const Contraction::Side &side, const Position &loops);
  /// The same for one step of a left matrix that is given, whose elements `elementAt` loads.
  virtual mlir::Value readGiven(Index step, llvm::function_ref<mlir::Value(Index)> elementAt) {
    return elementAt(step);
  }
  /// Reorders a vector of columns that `read` gave.
  virtual mlir::Value arrange(mlir::Value columns) { return columns; }

protected:
  ProductBlock &block_;
  VectorBuilder &builder_;
};

/// One run of a matrix in memory.
struct StridedMatrix {
  Access first;
  ProductPlan::Strides strides;
};

class LeftSource {
public:
  virtual ~LeftSource() = default;

  /// Called at the start of each block of depth.
  virtual void prepare() {}
  virtual mlir::Value element(Index row, Depth depth) = 0;
  /// Only for a matrix that is strided, or in scratch.
  virtual StridedMatrix inMemory(Index run) = 0;
};

class RightSource {
public:
  virtual ~RightSource() = default;

  /// Called at the start of each strip.
  virtual void prepare(const Strip &) {}
  virtual mlir::Value vector(const Strip &strip, int64_t vector, Depth depth) = 0;
  virtual StridedMatrix inMemory(const Strip &strip, Index run) = 0;

  /// A source may leave out a factor that holds for a whole run. It then gives that factor, and a
  /// source that leaves nothing out.
  virtual mlir::Value scale(const Strip &, int64_t /*vector*/, Index /*run*/) { return nullptr; }
  virtual RightSource *whole() { return nullptr; }
};

/// Each makes the source that the schedule names, and takes its scratch.
std::unique_ptr<LeftSource> makeLeftSource(ProductBlock &block, FactorReader &reader,
                                           ScratchMatrix given);
std::unique_ptr<RightSource> makeRightSource(ProductBlock &block, FactorReader &reader);

/// A vector along the depth for each of a vector's worth of columns, from `firstColumn` of `strip`.
Values readSquare(ProductBlock &block, FactorReader &reader, const Strip &strip, Index firstColumn,
                  Depth depth);

} // namespace tegula::cpu
