// Gets dispatched host code ready to make results in the memory of donated arguments.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

/// Drops each donation whose result may differ from the argument in its sizes. Where a kernel makes
/// a result from its donor element by element, as an optimizer does, it becomes an update in place.
void settleDonations(mlir::func::FuncOp function, mlir::SymbolTable &symbols);

} // namespace tegula
