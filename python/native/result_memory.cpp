#include "python/native/result_memory.h"

#include <algorithm>
#include <sys/mman.h>

namespace tegula::python {
namespace {

/// A cache line, which is also what JAX needs to take an array without copying it.
constexpr size_t kAlignment = 64;
constexpr size_t kHugePageBytes = size_t{2} << 20;
/// Below this, malloc keeps freed memory by itself.
constexpr size_t kSmallestPooledBytes = size_t{64} << 10;

Block allocateOnHost(size_t sizeBytes) {
  void *data = nullptr;
  if (sizeBytes >= kHugePageBytes) {
    if (posix_memalign(&data, kHugePageBytes, sizeBytes) != 0)
      return {};
    madvise(data, sizeBytes, MADV_HUGEPAGE);
    return {{data, {nullptr, data}}, sizeBytes};
  }

  // posix_memalign has no cache of small blocks, and would take 4% of a call of `mlp-tiny`.
  size_t roomBytes = sizeBytes + kAlignment;
  void *allocation = data = std::malloc(roomBytes);
  if (!allocation)
    return {};
  return {{std::align(kAlignment, sizeBytes, data, roomBytes), {nullptr, allocation}}, sizeBytes};
}

} // namespace

Block BlockPool::allocate(size_t sizeBytes) const {
  if (!module_)
    return allocateOnHost(sizeBytes);
  tegula_device_memory *memory = nullptr;
  if (tegula_device_memory_create(module_, sizeBytes, &memory) != TEGULA_OK)
    return {};
  return {{tegula_device_memory_address(memory), {memory, nullptr}}, sizeBytes};
}

void BlockPool::freeOldest(size_t leastBytes) {
  size_t freedBytes = 0;
  auto kept = idle_.begin();
  for (; kept != idle_.end() && freedBytes < leastBytes; ++kept)
    freedBytes += kept->sizeBytes;
  idle_.erase(idle_.begin(), kept);
  idleBytes_ -= freedBytes;
}

// Neither of these waits for the mutex: after a fork, its holder may be a thread that is no more.

Block BlockPool::take(size_t sizeBytes) {
  if (!module_ && sizeBytes < kSmallestPooledBytes)
    return allocate(sizeBytes);

  size_t roomBytes = 0;
  if (std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    auto fits = [&](const Block &block) {
      return block.sizeBytes >= sizeBytes && block.sizeBytes - sizeBytes <= sizeBytes / 4;
    };
    if (auto found = std::find_if(idle_.rbegin(), idle_.rend(), fits); found != idle_.rend()) {
      Block block = std::move(*found);
      idle_.erase(std::next(found).base());
      idleBytes_ -= block.sizeBytes;
      return block;
    }

    // Freeing on a GPU waits for all its work, so a size that creeps up is given room.
    auto isJustTooSmall = [&](const Block &block) {
      return block.sizeBytes < sizeBytes && sizeBytes - block.sizeBytes <= sizeBytes / 8;
    };
    if (module_ && std::ranges::any_of(idle_, isJustTooSmall))
      roomBytes = sizeBytes / 4;

    // As much is freed as is allocated, so waiting blocks never raise the peak.
    freeOldest(sizeBytes);
  }
  Block block = allocate(sizeBytes + roomBytes);
  return block.data || roomBytes == 0 ? std::move(block) : allocate(sizeBytes);
}

void BlockPool::giveBack(Block block) {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock)
    return;
  idleBytes_ += block.sizeBytes;
  idle_.push_back(std::move(block));
  if (idle_.size() > mostIdleBlocks_)
    freeOldest(1);
  if (idleBytes_ > mostIdleBytes_)
    freeOldest(idleBytes_ - mostIdleBytes_);
}

ResultMemory::~ResultMemory() {
  if (!block_.data || (!block_.onDevice() && block_.sizeBytes < kSmallestPooledBytes))
    return;
  if (std::shared_ptr<BlockPool> pool = pool_.lock())
    pool->giveBack(std::move(block_));
}

} // namespace tegula::python
