// Blocks of memory for tensors, whose allocation can fail without ending the process.
//
// A large block asks for huge pages. Kernels walk tensors with large strides, and with 4 KiB pages
// they would wait on the TLB, and take 512 times the page faults on first use.
#pragma once

#include "runtime/base/status.h"

#include <cstddef>
#include <span>

namespace tegula::runtime {

constexpr size_t kHugePageBytes = size_t{2} << 20;

/// The memory of a GPU.
class Heap {
public:
  virtual ~Heap() = default;

  /// Aligned to `format::kBufferAlignment`, and never null.
  virtual Result<std::byte *> allocate(size_t sizeBytes) = 0;
  virtual void release(std::byte *address, size_t sizeBytes) = 0;
};

class Memory {
public:
  Memory() = default;
  Memory(Memory &&other) noexcept { swap(other); }
  Memory &operator=(Memory &&other) noexcept;
  ~Memory();

  /// Aligned to `format::kBufferAlignment`, of undefined content, and never null. It is the host's
  /// unless there is a `heap`, which must outlive it.
  static Result<Memory> allocate(size_t sizeBytes, Heap *heap = nullptr);
  /// The host's, for what is no tensor memory and so stays out of the account of memory_use.h.
  static Result<Memory> allocateUncounted(size_t sizeBytes);
  static Result<Memory> copyOf(std::span<const std::byte> bytes);

  /// Takes over what `mmap` returned.
  static Memory adoptMapping(void *address, size_t sizeBytes);

  /// Makes the block at least that large. Its content is lost if it has to grow.
  Status reserve(size_t sizeBytes, Heap *heap = nullptr) {
    return sizeBytes <= size_ ? Status() : replace(sizeBytes, heap);
  }

  [[nodiscard]] std::byte *data() const { return data_; }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return {data_, size_}; }

private:
  void swap(Memory &other) noexcept;
  Status replace(size_t sizeBytes, Heap *heap);

  std::byte *data_ = nullptr;
  size_t size_ = 0;
  Heap *heap_ = nullptr;
  /// Zero unless the block is from `mmap`.
  size_t mappedBytes_ = 0;
  /// Whether it is in the account of memory_use.h.
  bool isCounted_ = false;
};

inline bool isAligned(const void *address, size_t powerOfTwo) {
  return (reinterpret_cast<uintptr_t>(address) & (powerOfTwo - 1)) == 0;
}

/// Whether the two have a byte in common.
inline bool overlap(std::span<const std::byte> first, std::span<const std::byte> second) {
  auto firstStart = reinterpret_cast<uintptr_t>(first.data());
  auto secondStart = reinterpret_cast<uintptr_t>(second.data());
  return !first.empty() && !second.empty() && firstStart < secondStart + second.size() &&
         secondStart < firstStart + first.size();
}

/// Whether `sizeBytes` from `offset` fit in `limitBytes`. No sum can wrap.
inline bool fitsIn(uint64_t offset, uint64_t sizeBytes, uint64_t limitBytes) {
  return offset <= limitBytes && sizeBytes <= limitBytes - offset;
}

/// Fills `bytes`, whose size is a multiple of the pattern's, with copies of `pattern`.
void repeatInto(std::span<std::byte> bytes, std::span<const std::byte> pattern);

} // namespace tegula::runtime
