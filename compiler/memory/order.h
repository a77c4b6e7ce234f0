// Orders the dispatches of each block for a low peak.
//
// The order that the user wrote is good for the caches and mostly good for memory, so it is only
// repaired. A dispatch that makes more than it reads waits until its result is needed, and so does
// a gather of sharded weights. A dispatch that frees more than it makes runs as soon as it can. A
// repair stays only if it lowers the peak.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

/// `function` is host code of the dispatched form.
void orderForLowPeak(mlir::func::FuncOp function, const mlir::SymbolTable &symbols);

} // namespace tegula
