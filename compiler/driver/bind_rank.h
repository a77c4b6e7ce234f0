// Makes the rank of the process an external parameter, which the loader knows without a file.
//
// All that depends only on constants and the rank is then work on weights. So a process cuts its
// shard out of a constant, and packs it, once, when the module is loaded.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

mlir::LogicalResult bindRank(mlir::ModuleOp module);

} // namespace tegula
