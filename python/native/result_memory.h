// The memory of results, which belongs to their arrays and so outlives the call.
//
// Fresh memory costs a page fault for every page, which is more than many kernels take to fill it.
// So when the last array of a large block is gone, the block waits for the next result of its size.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

namespace tegula::python {

struct Block {
  std::unique_ptr<void, decltype([](void *data) { std::free(data); })> data;
  size_t sizeBytes = 0;
};

/// Any thread may use it, with or without the GIL.
class BlockPool {
public:
  explicit BlockPool(size_t mostIdleBlocks) : mostIdleBlocks_(mostIdleBlocks) {
    idle_.reserve(mostIdleBlocks + 1);
  }

  /// At least that large. Its data is null if there is no memory.
  Block take(size_t sizeBytes);
  void giveBack(Block block);

private:
  size_t mostIdleBlocks_;
  std::mutex mutex_;
  /// Oldest first.
  std::vector<Block> idle_;
};

/// The base of a result's array. It does not keep the module alive.
class ResultMemory {
public:
  ResultMemory(Block block, std::weak_ptr<BlockPool> pool)
      : block_(std::move(block)), pool_(std::move(pool)) {}
  ResultMemory(ResultMemory &&) = default;
  ~ResultMemory();

  [[nodiscard]] const Block &block() const { return block_; }

private:
  Block block_;
  std::weak_ptr<BlockPool> pool_;
};

} // namespace tegula::python
