// The tensor ops, each as the loops of its definition.
#pragma once

#include "compiler/ir/dialect/ops.h"
#include "compiler/verify/reference/scalar_code.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

namespace tegula::reference {

Tensors evaluate(mlir::linalg::GenericOp generic, const Scope &scope);
Tensors evaluate(mlir::tensor::ExtractSliceOp slice, const Scope &scope);
Tensors evaluate(mlir::tensor::InsertSliceOp slice, const Scope &scope);
Tensors evaluate(tg::ScatterOp scatter, const Scope &scope);
Tensors evaluate(tg::SortOp sort, const Scope &scope);
Tensors evaluate(tg::ScanOp scan, const Scope &scope);

/// The offset of the element that a generic's operand has at each position of the loops.
class Offsets {
public:
  Offsets(mlir::AffineMap map, llvm::ArrayRef<int64_t> shape);

  /// Whether the offset is `base` plus each loop's counter times its `stride`.
  bool isLinear() const { return others_.empty(); }
  int64_t base() const { return base_; }
  int64_t stride(unsigned loop) const { return strides_[loop]; }

  using Batch = std::array<int64_t, kMostLanes>;
  void compute(const Positions &positions, int64_t laneCount, Batch &offsets) const;

private:
  void add(mlir::AffineExpr expression, int64_t factor);

  int64_t base_ = 0;
  Shape strides_;
  llvm::SmallVector<std::pair<mlir::AffineExpr, int64_t>> others_;
};

/// If a result of `generic` is its initial value plus a term for each position: the term.
mlir::Value summedTerm(mlir::linalg::GenericOp generic, unsigned result);

/// A quicker way to the same result, for the sums of products that are most of a model's work.
/// Nothing if `generic` is not one. `sizes` are those of its loops.
std::optional<Tensor> evaluateContraction(mlir::linalg::GenericOp generic, const Shape &sizes,
                                          const Scope &scope);

} // namespace tegula::reference
