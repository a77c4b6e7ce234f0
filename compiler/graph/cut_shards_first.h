// Cuts a process's shard out of what is stored, and not out of what is computed from that.
//
// A program may widen or dequantize a whole weight, and then slice it by the rank. The slice is
// then the constant that a product sees, and would be stored in floats. Moved up to the codes and
// the scales, it leaves them the narrow weights that they are in one process.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Changes only functions for several processes.
mlir::LogicalResult cutShardsFirst(mlir::ModuleOp module);

} // namespace tegula
