// Cuts one process's shard out of a whole tensor in a file.
//
// A shard is a box in the whole. In row-major order that is a number of *runs* of equal length:
// one if only the first dimension is cut, and one for each row if the last is. A single run is used
// where it lies. Several are copied together, and the file's pages are given back along the way, so
// the memory that this takes does not grow with the whole.
#pragma once

#include "runtime/base/sharding.h"
#include "runtime/io/tensor.h"

#include <functional>

namespace tegula::runtime {

/// Which shard of a whole is meant.
struct Shard {
  const Sharding &sharding;
  uint32_t rank;
};

/// Where the runs of a shard are, in bytes from the start of the whole.
class Runs {
public:
  /// `place` says which of the `parts` of each dimension the shard is. They divide the sizes.
  Runs(Shape whole, std::span<const uint32_t> parts, Shape place, size_t elementBytes);

  [[nodiscard]] uint64_t count() const { return count_; }
  [[nodiscard]] uint64_t sizeBytes() const { return sizeBytes_; }
  /// It rises with `run`.
  [[nodiscard]] uint64_t offsetOf(uint64_t run) const;
  /// How many of the shard's bytes lie before that offset in the whole.
  [[nodiscard]] uint64_t bytesBefore(uint64_t offset) const;

private:
  struct Step {
    uint64_t count;
    uint64_t strideBytes;
  };

  /// Of the dimensions outside a run, the innermost first.
  std::vector<Step> steps_;
  uint64_t firstOffset_ = 0;
  uint64_t count_ = 1;
  uint64_t sizeBytes_;
};

/// The shard of an array that lies in `file`, which may be null. With no shard, all of it.
Result<Tensor> loadShard(const StoredArray &whole, std::shared_ptr<const InputFile> file,
                         std::optional<Shard> shard);

/// Fills `run` with the whole's bytes from `offset` on. Each call asks for later ones.
using RunReader = std::function<Status(uint64_t offset, std::span<std::byte> run)>;

/// The shard of an array whose data comes from `read`.
Result<Tensor> readShard(const StoredArray &whole, Shard shard, const RunReader &read);

} // namespace tegula::runtime
