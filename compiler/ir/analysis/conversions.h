// The simplest elementwise work: that which can be done to an element wherever it is met.
#pragma once

#include "compiler/ir/analysis/costs.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

namespace tegula {

/// Whether `op` makes each element from the same one of its first operand alone, as the narrowing
/// of a total does.
inline bool convertsElements(mlir::Operation *op) {
  using namespace mlir;
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  return generic && op->getNumOperands() == 2 && op->getNumResults() == 1 &&
         op->getOperand(1).getDefiningOp<tensor::EmptyOp>() &&
         generic.getNumReductionLoops() == 0 &&
         llvm::all_of(generic.getIndexingMapsArray(), std::mem_fn(&AffineMap::isIdentity)) &&
         !anyOpIn(op, llvm::IsaPred<tensor::ExtractOp, tensor::DimOp>);
}

} // namespace tegula
