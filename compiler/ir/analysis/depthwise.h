// A depthwise convolution with its features innermost is a sum of products but no matrix product,
// since both operands have those features. Its vectors run along them, however its filter lies.
#pragma once

#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"

namespace tegula {

/// The filter, if `generic` is such a convolution, and else null.
inline mlir::OpOperand *depthwiseFilter(mlir::linalg::GenericOp generic) {
  if (generic.getNumDpsInputs() != 2 || parallelLoops(generic).empty() || !onlyCombiner(generic) ||
      matchContraction(generic))
    return nullptr;
  auto hasWindow = [&](unsigned input) {
    return llvm::any_of(
        generic.getMatchingIndexingMap(generic.getDpsInputOperand(input)).getResults(),
        [](mlir::AffineExpr result) { return result.getKind() == mlir::AffineExprKind::Add; });
  };
  mlir::OpOperand *filter = generic.getDpsInputOperand(hasWindow(0) ? 1 : 0);
  bool isFilter = hasWindow(0) != hasWindow(1) && generic.payloadUsesValueFromOperand(filter);
  return isFilter ? filter : nullptr;
}

} // namespace tegula
