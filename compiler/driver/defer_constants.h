// Work on external parameters cannot be done at compile time, so it is left for the loader.
//
// The rank of a process is such a parameter, but all its values are known. So a shard of a large
// constant is cut and packed now, for each process, and a process never touches the others' shards.
#pragma once

#include "compiler/driver/pipeline.h"

namespace tegula {

/// Replaces each hoisted call that takes an external parameter by weights that an initializer
/// makes, as external_weights.h describes. Equal calls, as the functions of one model have, share
/// their weights. A parameter that only initializers read is left with no global.
mlir::LogicalResult deferConstants(mlir::ModuleOp module, const Compilation &compilation);

} // namespace tegula
