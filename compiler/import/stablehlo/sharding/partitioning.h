// Rewrites a function on whole tensors as the function of one process.
//
// annotations.h reads what the program says, links.h what its ops allow, and propagation.h chooses
// the rest. Then each value takes the type of its shard, and wherever it is used in another
// distribution than it has, resharding.h moves it. This is no optimizing partitioner: it has no
// halos, no padding and no model of costs.
#pragma once

#include "compiler/import/stablehlo/sharding/annotations.h"

namespace tegula::stablehlo {

mlir::LogicalResult partitionFunction(mlir::func::FuncOp function, const ShardyParser &shardy,
                                      ProcessGrid grid);

} // namespace tegula::stablehlo
