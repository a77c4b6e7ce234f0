#include "runtime/base/packed_memory.h"

#include "format/kernel_abi.h"

namespace tegula::runtime {
namespace {

/// A larger buffer gets a block to itself.
constexpr uint64_t kDeviceBlockBytes = uint64_t{256} << 20;

uint64_t padded(uint64_t sizeBytes) {
  return (sizeBytes + format::kBufferAlignment - 1) & ~uint64_t{format::kBufferAlignment - 1};
}

} // namespace

Result<PackedMemory> PackedMemory::allocate(std::span<const uint64_t> sizes, Heap *heap) {
  PackedMemory packed;
  while (!sizes.empty()) {
    size_t count = 0;
    uint64_t totalBytes = 0;
    for (uint64_t sizeBytes : sizes) {
      if (heap && count > 0 && !fitsIn(totalBytes, sizeBytes, kDeviceBlockBytes))
        break;
      if (sizeBytes > INT64_MAX ||
          __builtin_add_overflow(totalBytes, padded(sizeBytes), &totalBytes))
        return badInput("they are too large to exist");
      ++count;
    }

    TEGULA_ASSIGN(Memory block, Memory::allocate(totalBytes, heap));
    uint64_t offset = 0;
    for (uint64_t sizeBytes : sizes.first(count)) {
      packed.buffers.push_back(block.bytes().subspan(offset, sizeBytes));
      offset += padded(sizeBytes);
    }
    packed.blocks.push_back(std::move(block));
    sizes = sizes.subspan(count);
  }
  return packed;
}

} // namespace tegula::runtime
