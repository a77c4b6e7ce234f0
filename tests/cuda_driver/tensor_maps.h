// Tensor maps, and the copies that follow them. The emulator has those that Tegula uses: factors of
// 16 bits, in runs of 128 bytes that are swizzled, with zeros outside the tensor.
#pragma once

#include "tests/cuda_driver/device_memory.h"

#include <array>
#include <functional>
#include <span>

namespace tegula::emulator {

/// Where the byte at `address` is after the swizzle of 128 bytes.
inline uint64_t swizzled(uint64_t address) {
  return address ^ (address >> 7 & 7) << 4;
}

/// What is in the 128 bytes of a `CUtensorMap`. NVIDIA's own layout is not public.
class TensorMap {
public:
  static constexpr size_t kBytes = 128;
  static constexpr size_t kAlignmentBytes = 64;

  /// Throws a `Fault` if it breaks a rule of `cuTensorMapEncodeTiled`. `strideBytes` starts with
  /// that of the second dimension.
  TensorMap(uint64_t address, std::span<const uint64_t> sizes, const uint64_t *strideBytes,
            const uint32_t *box);
  /// The one at that address among a kernel's parameters.
  static TensorMap at(std::span<const uint64_t> parameters, uint64_t address);

  [[nodiscard]] int64_t boxBytes() const;
  /// `chunkAt` gives the 16 bytes at an address of shared memory.
  void copyBox(DeviceMemory &memory, std::span<const int32_t> coordinates, uint64_t target,
               const std::function<std::byte *(uint64_t)> &chunkAt) const;

private:
  static constexpr size_t kMostDimensions = 5;
  static constexpr uint32_t kMark = 0x70616d74;

  TensorMap() = default;

  uint32_t mark_ = kMark;
  uint32_t rank_ = 0;
  uint64_t address_ = 0;
  std::array<uint64_t, kMostDimensions> sizes_ = {};
  std::array<uint64_t, kMostDimensions> strideBytes_ = {};
  std::array<uint32_t, kMostDimensions> box_ = {};
};

static_assert(sizeof(TensorMap) <= TensorMap::kBytes);

} // namespace tegula::emulator
