// Gathers from a table whose rows are cut, and scatters into one, such as an embedding.
//
// Every process has all of the indices, and counts them from its own first row. A scatter drops
// those that fall outside. A gather gives zeros for them, so the processes hold addends of the
// result.
#pragma once

#include "compiler/import/stablehlo/sharding/distribution.h"

namespace tegula::stablehlo {

/// `op` already has the types of shards, and its first operand has the distribution `table`.
/// Does nothing unless it is a gather or a scatter that indexes a dimension which is cut.
void indexOwnShard(mlir::Operation *op, const Distribution &table, int64_t processCount);

} // namespace tegula::stablehlo
