// A custom call whose sharding names one device, as JAX's callbacks have, must happen once.
#pragma once

#include "compiler/import/stablehlo/sharding/signature.h"

namespace tegula::stablehlo {

/// If the call has an owner, has only that process make it, and send its results to the others.
/// Its operands must be whole. A call with a dynamic result is still made by all, since the others
/// would not know how much to receive.
void leaveToOwner(mlir::Operation *call, const ShardyParser &shardy, ProcessGrid grid);

} // namespace tegula::stablehlo
