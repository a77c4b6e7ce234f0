#include "tests/cuda_driver/device_memory.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

namespace tegula::emulator {
namespace {

/// After each block's addresses, so that no other block starts where it ends.
constexpr size_t kGapBytes = size_t{1} << 20;
/// The rest of a larger block starts as zeros, which takes no memory until it is written.
constexpr size_t kMostPoisonBytes = size_t{64} << 20;

void *map(size_t sizeBytes, int access) {
  void *start =
      mmap(nullptr, sizeBytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

} // namespace

uint64_t DeviceMemory::allocate(size_t sizeBytes) {
  if (sizeBytes > totalBytes_ - usedBytes_)
    return 0;
  void *addresses = map(sizeBytes + kGapBytes, PROT_NONE);
  void *content = addresses ? map(sizeBytes, PROT_READ | PROT_WRITE) : nullptr;
  if (!content)
    return 0;

  std::memset(content, kPoison, std::min((sizeBytes + 15) / 16 * 16, kMostPoisonBytes));
  auto address = reinterpret_cast<uintptr_t>(addresses);
  blocks_[address] = {address, sizeBytes, static_cast<std::byte *>(content)};
  usedBytes_ += sizeBytes;
  peakBytes_ = std::max(peakBytes_, usedBytes_);
  return address;
}

bool DeviceMemory::release(uint64_t address) {
  auto found = blocks_.find(address);
  if (found == blocks_.end())
    return false;
  munmap(found->second.content, found->second.sizeBytes);
  munmap(reinterpret_cast<void *>(address), found->second.sizeBytes + kGapBytes);
  usedBytes_ -= found->second.sizeBytes;
  blocks_.erase(found);
  lastFound_ = {};
  return true;
}

std::byte *DeviceMemory::find(uint64_t address, size_t sizeBytes) {
  if (address - lastFound_.address >= lastFound_.sizeBytes) {
    auto after = blocks_.upper_bound(address);
    if (after == blocks_.begin())
      return nullptr;
    lastFound_ = std::prev(after)->second;
  }
  uint64_t offset = address - lastFound_.address;
  bool fits = offset < lastFound_.sizeBytes && sizeBytes <= lastFound_.sizeBytes - offset;
  return fits ? lastFound_.content + offset : nullptr;
}

} // namespace tegula::emulator
