// A depthwise convolution with its features innermost is a sum of products but no matrix product,
// since both operands have those features. Its vectors run along them, however its filter lies.
#pragma once

#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"

namespace tegula {

/// The input without a window, if `generic` is a reducer of that and one with a window. Else null.
inline mlir::OpOperand *convolutionFilter(mlir::linalg::GenericOp generic) {
  auto hasWindow = [&](unsigned input) {
    return llvm::any_of(
        generic.getMatchingIndexingMap(generic.getDpsInputOperand(input)).getResults(),
        [](mlir::AffineExpr result) { return result.getKind() == mlir::AffineExprKind::Add; });
  };
  if (generic.getNumDpsInputs() != 2 || !onlyCombiner(generic) || hasWindow(0) == hasWindow(1))
    return nullptr;
  return generic.getDpsInputOperand(hasWindow(0) ? 1 : 0);
}

/// The filter, if `generic` is a depthwise convolution, and else null.
inline mlir::OpOperand *depthwiseFilter(mlir::linalg::GenericOp generic) {
  mlir::OpOperand *filter = convolutionFilter(generic);
  bool isDepthwise = filter && !parallelLoops(generic).empty() && !matchContraction(generic);
  return isDepthwise && generic.payloadUsesValueFromOperand(filter) ? filter : nullptr;
}

} // namespace tegula
