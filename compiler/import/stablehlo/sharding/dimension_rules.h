// The ops that a process can do on its shard alone, and along which dimensions.
//
// To keep the operands of another op sharded, give it a row in the table. An op without one is
// still right: its operands are gathered, and every process computes all of it.
#pragma once

#include "compiler/import/stablehlo/sharding/links.h"

namespace tegula::stablehlo {

/// It has no factors if the op has no rule.
Link linkOf(mlir::Operation *op);

/// How a gather or a scatter finds its slices.
struct Lookup {
  /// The dimension of the table for each entry of a vector of indices.
  llvm::SmallVector<int64_t> indexed;
  /// Where those vectors lie in the indices. At the indices' rank, each is a single number.
  int64_t vectorDimension = 0;
  /// The dimensions of the slices that number them.
  llvm::SmallVector<int64_t> numbering;
};

/// None for any other op, or for a malformed one.
std::optional<Lookup> lookupOf(mlir::Operation *op);

/// Whether each result of the op is one of the values that it is given or that its regions return.
bool carriesValues(mlir::Operation *op);

/// Has an op that was for whole tensors say the sizes of shards, in its attributes and operands.
/// Its first operand, if any, and its first result have these distributions.
void adaptSizes(mlir::Operation *op, const Distribution &operand, const Distribution &result);

} // namespace tegula::stablehlo
