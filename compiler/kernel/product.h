// Matmuls, convolutions and both halves of attention, seen as batches of matrix products. The
// schedules for CPUs and for GPUs work on this view.
#pragma once

#include "compiler/ir/analysis/attention.h"
#include "compiler/kernel/emitter.h"

#include <functional>

namespace tegula {

/// A contraction as a batch of matrix products.
struct Product {
  mlir::linalg::GenericOp generic;
  Contraction::Side left;
  Contraction::Side right;
  Index batches;
  Index rows;
  Index columns;
  Position depthSizes;
  /// The generic's loops for one multiplication.
  std::function<Position(Index batch, Index row, Index column, llvm::ArrayRef<Index> depth)>
      loopsAt;

  /// Where a sum is in the generic's result.
  Position positionAt(Index batch, Index row, Index column) const;
  /// The element of the generic's result at `position`, given the sum of its products.
  mlir::Value withInitial(ElementGenerator &generator, llvm::ArrayRef<Index> position,
                          mlir::Value sum) const;
};

Product productOf(IndexSpace &space, mlir::linalg::GenericOp generic,
                  const Contraction &contraction);

/// What both emitters of attention start from.
class AttentionKernel {
public:
  /// The kernel of `emitter` was fused as attention.
  explicit AttentionKernel(Emitter &emitter);
  AttentionKernel(const AttentionKernel &) = delete;
  AttentionKernel &operator=(const AttentionKernel &) = delete;

protected:
  /// The weight that the second product multiplies the values of `key` with.
  mlir::Value factorAt(llvm::ArrayRef<Index> row, llvm::ArrayRef<Index> key);

  Emitter &emitter_;
  VectorBuilder &builder_;
  ElementGenerator &generator_;
  IndexSpace &space_;
  Attention attention_;
  Placement epilogue_;
  Product first_;
  Product second_;
};

} // namespace tegula
