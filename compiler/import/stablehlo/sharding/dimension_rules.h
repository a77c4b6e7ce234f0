// The ops that a process can do on its shard alone, and along which dimensions.
//
// To keep the operands of another op sharded, give it a row in the table. An op without one is
// still right: its operands are gathered, and every process computes all of it.
#pragma once

#include "compiler/import/stablehlo/sharding/links.h"

namespace tegula::stablehlo {

/// It has no factors if the op has no rule.
Link linkOf(mlir::Operation *op);

/// Whether each result of the op is one of the values that it is given or that its regions return.
bool carriesValues(mlir::Operation *op);

/// Has an op that was for whole tensors say the sizes of shards, in its attributes and operands.
/// Its first operand, if any, and its first result have these distributions.
void adaptSizes(mlir::Operation *op, const Distribution &operand, const Distribution &result);

} // namespace tegula::stablehlo
