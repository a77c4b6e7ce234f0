// How a whole tensor is cut into equal shards, of which each process holds one.
//
// Meshes, axes and partition specs are the front ends' ways to say this. A program sees only
// shards, so the whole matters only where a tensor is read from a file or written to one.
#pragma once

#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

struct Sharding {
  /// Whether it can describe shards of that rank, and leaves none without a process.
  [[nodiscard]] Status check(size_t shardRank, uint32_t processCount) const;

  /// A dynamic size stays one.
  [[nodiscard]] std::vector<int64_t> wholeShape(Shape shard) const;
  /// Fails unless every size can be cut evenly.
  [[nodiscard]] Result<std::vector<int64_t>> shardShape(Shape whole) const;
  /// For each dimension of the whole: which of its parts the process holds.
  [[nodiscard]] std::vector<int64_t> placeOf(uint32_t rank) const;

  bool operator==(const Sharding &) const = default;

  /// For each dimension of the whole: into how many parts it is cut.
  std::vector<uint32_t> parts;
  /// For each process: the row-major number of its shard. Several may hold the same one.
  std::vector<uint32_t> held;
  /// Whether the whole has a first dimension that a shard lacks, with one entry in each part.
  bool isStacked = false;
};

} // namespace tegula::runtime
