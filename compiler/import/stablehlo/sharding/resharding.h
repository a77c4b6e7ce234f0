// Moves a tensor from one distribution to another, with as little exchange as is simple to find.
//
// A finer cut is a slice, and needs none. Addends are summed, by a reduce-scatter where the sum is
// to be cut as they were. Parts that one dimension loses and another gains take an all-to-all, and
// those that none gains are gathered. What is left is shards in the wrong processes: a permute.
#pragma once

#include "compiler/import/stablehlo/lowering/process_grid.h"
#include "compiler/import/stablehlo/sharding/distribution.h"
#include "compiler/import/stablehlo/sharding/op_writer.h"

namespace tegula::stablehlo {

/// What one process holds of a tensor.
struct Shard {
  mlir::Value value;
  Distribution distribution;
};

/// Processes in different places of `team` have different tensors, and exchange nothing.
mlir::Value reshard(OpWriter &writer, ProcessGrid grid, const Shard &shard,
                    const Distribution &wanted, const Cut &team = {});

/// Whether each process has all that it needs.
bool isOnlySliced(const Distribution &from, const Distribution &to);

/// Gives every process the value that `owner` has.
mlir::Value broadcastFrom(OpWriter &writer, ProcessGrid grid, mlir::Value value, int64_t owner);

} // namespace tegula::stablehlo
