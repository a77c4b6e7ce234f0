// Hides the time of exchanges behind the launches that do not depend on them.
//
// Each start moves up to where its bytes are ready, and each finish down to where they are needed.
// Both buffers are live for all that way, so overlap costs memory: started at once, the gathers of
// a model's sharded weights would hold the whole model. The ends therefore stop where the function
// would need much more than it did, or under a budget any more.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/SymbolTable.h>

namespace tegula {

/// For a planned function whose transients have no offsets yet.
void overlapExchanges(mlir::func::FuncOp function, const mlir::SymbolTable &symbols);

} // namespace tegula
