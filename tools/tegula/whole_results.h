// The whole results of a call, of which each process has only its shards.
//
// The first process writes them, so no file system needs to be shared. It goes through a result a
// *window* at a time. What a shard has of a window is one stretch of the shard's own memory, which
// the first asks of its holder and then deals out to its places. So no process holds a whole
// result, and the others do nothing but answer, whatever becomes of the writing.
#pragma once

#include "runtime/io/compare.h"
#include "runtime/io/write_results.h"
#include "tools/tegula/processes.h"

namespace tegula::tool {

/// All processes call each function. With no sharding, a result is the first's.
class WholeResults {
public:
  /// Fails unless all have shards of the same types. The arguments must outlive it.
  static runtime::Result<WholeResults> of(const Processes &processes,
                                          std::span<const runtime::Parameter> parameters,
                                          std::span<const runtime::TensorView> shards);

  /// Calls `work` in the first process, and gives its outcome to all.
  runtime::Status
  read(const std::function<runtime::Status(std::span<const runtime::ResultStream>)> &work);

  /// Each process compares its own shard with `expected`, its shard of what the whole should be.
  runtime::Status compare(size_t result, const runtime::TensorView &expected,
                          const runtime::Tolerance &tolerance) const;

private:
  WholeResults(const Processes &processes, std::span<const runtime::Parameter> parameters,
               std::span<const runtime::TensorView> shards)
      : processes_(&processes), parameters_(parameters), shards_(shards) {}

  [[nodiscard]] runtime::TensorType wholeOf(size_t result, const runtime::TensorView &shard) const;
  runtime::Result<runtime::Bytes> readWindow(size_t result, uint64_t offset);
  runtime::Result<runtime::Bytes> fetch(size_t result, uint32_t holder, uint64_t start,
                                        uint64_t end);
  runtime::Status answer() const;

  const Processes *processes_;
  std::span<const runtime::Parameter> parameters_;
  std::span<const runtime::TensorView> shards_;
  std::vector<std::byte> window_;
  std::vector<std::byte> received_;
};

} // namespace tegula::tool
