#include "runtime/base/memory.h"

#include "format/kernel_abi.h"
#include "runtime/base/memory_use.h"
#include "runtime/base/tensor_type.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>

namespace tegula::runtime {
namespace {

/// Rounding up to a huge page wastes at most as much again.
constexpr size_t kSmallestHugeBlockBytes = kHugePageBytes / 2;

/// More than any address space holds, and far enough from 2^64 to round up.
constexpr size_t kImpossibleBytes = size_t{1} << 60;

size_t roundUp(size_t value, size_t powerOfTwo) {
  return (value + powerOfTwo - 1) & ~(powerOfTwo - 1);
}

/// `mmap` promises no such alignment, so this maps too much and trims both ends.
std::byte *mapHugePages(size_t sizeBytes) {
  void *mapping = mmap(nullptr, sizeBytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    return nullptr;

  auto address = reinterpret_cast<uintptr_t>(mapping);
  size_t headBytes = roundUp(address, kHugePageBytes) - address;
  std::byte *start = static_cast<std::byte *>(mapping) + headBytes;
  if (headBytes != 0)
    munmap(mapping, headBytes);
  munmap(start + sizeBytes, kHugePageBytes - headBytes);

  madvise(start, sizeBytes, MADV_HUGEPAGE);
  return start;
}

} // namespace

Memory &Memory::operator=(Memory &&other) noexcept {
  Memory(std::move(other)).swap(*this);
  return *this;
}

Memory::~Memory() {
  if (isCounted_)
    noteFreed(size_, heap_ ? Side::Device : Side::Host);
  if (heap_)
    heap_->release(data_, size_);
  else if (mappedBytes_ != 0)
    munmap(data_, mappedBytes_);
  else
    std::free(data_);
}

Result<Memory> Memory::allocate(size_t sizeBytes, Heap *heap) {
  Memory memory;
  if (heap) {
    TEGULA_ASSIGN(memory.data_, heap->allocate(sizeBytes));
    memory.heap_ = heap;
    memory.size_ = sizeBytes;
  } else {
    TEGULA_ASSIGN(memory, allocateUncounted(sizeBytes));
  }
  noteAllocated(sizeBytes, heap ? Side::Device : Side::Host);
  memory.isCounted_ = true;
  return memory;
}

Result<Memory> Memory::allocateUncounted(size_t sizeBytes) {
  Memory memory;
  if (sizeBytes < kSmallestHugeBlockBytes) {
    size_t roundedBytes = roundUp(std::max<size_t>(sizeBytes, 1), format::kBufferAlignment);
    memory.data_ =
        static_cast<std::byte *>(std::aligned_alloc(format::kBufferAlignment, roundedBytes));
  } else if (sizeBytes < kImpossibleBytes && couldBeBacked(sizeBytes)) {
    memory.data_ = mapHugePages(roundUp(sizeBytes, kHugePageBytes));
    memory.mappedBytes_ = memory.data_ ? roundUp(sizeBytes, kHugePageBytes) : 0;
  }

  if (!memory.data_)
    return outOfMemory(sizeBytes);
  memory.size_ = sizeBytes;
  return memory;
}

Result<Memory> Memory::copyOf(Bytes bytes) {
  TEGULA_ASSIGN(Memory copy, allocate(bytes.size()));
  std::ranges::copy(bytes, copy.data());
  return copy;
}

Memory Memory::adoptMapping(void *address, size_t sizeBytes) {
  Memory memory;
  memory.data_ = static_cast<std::byte *>(address);
  memory.size_ = sizeBytes;
  memory.mappedBytes_ = sizeBytes;
  return memory;
}

void Memory::swap(Memory &other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(heap_, other.heap_);
  std::swap(isCounted_, other.isCounted_);
  std::swap(mappedBytes_, other.mappedBytes_);
}

Status Memory::replace(size_t sizeBytes, Heap *heap) {
  *this = Memory(); // The two blocks never exist together.
  TEGULA_ASSIGN(*this, allocate(sizeBytes, heap));
  return {};
}

void repeatInto(std::span<std::byte> bytes, Bytes pattern) {
  if (bytes.empty())
    return;
  if (std::ranges::count(pattern, pattern[0]) == std::ssize(pattern)) {
    std::memset(bytes.data(), static_cast<int>(pattern[0]), bytes.size());
    return;
  }

  // Each step copies what is filled so far, up to an amount that stays in the first-level cache.
  size_t longestStep = 1024 * pattern.size();
  std::ranges::copy(pattern, bytes.begin());
  for (size_t filled = pattern.size(); filled < bytes.size();) {
    size_t step = std::min({filled, longestStep, bytes.size() - filled});
    std::memcpy(bytes.data() + filled, bytes.data(), step);
    filled += step;
  }
}

} // namespace tegula::runtime
