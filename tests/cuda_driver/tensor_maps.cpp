#include "tests/cuda_driver/tensor_maps.h"

#include "tests/cuda_driver/shared_memory.h"

#include <cstring>
#include <utility>

namespace tegula::emulator {
namespace {

constexpr int64_t kElementBytes = 2;
constexpr int64_t kRunBytes = 128;
constexpr int64_t kRunElements = kRunBytes / kElementBytes;

void require(bool holds, const std::string &rule) {
  if (!holds)
    throw Fault("a tensor map needs " + rule);
}

} // namespace

TensorMap::TensorMap(uint64_t address, std::span<const uint64_t> sizes, const uint64_t *strideBytes,
                     const uint32_t *box)
    : rank_(sizes.size()), address_(address) {
  require(rank_ >= 1 && rank_ <= kMostDimensions, "1 to 5 dimensions");
  require(address % kChunkBytes == 0, "an address that is a multiple of 16");
  for (size_t number = 0; number < rank_; ++number) {
    sizes_[number] = sizes[number];
    box_[number] = box[number];
    strideBytes_[number] = number == 0 ? kElementBytes : strideBytes[number - 1];
    require(sizes[number] >= 1 && sizes[number] <= uint64_t{1} << 32, "sizes of 1 to 2^32");
    require(box[number] >= 1 && box[number] <= 256, "a box of 1 to 256");
    require(number == 0 ||
                (strideBytes_[number] % kChunkBytes == 0 && strideBytes_[number] >> 40 == 0),
            "strides that are multiples of 16 and below 2^40");
  }
  require(box[0] == kRunElements, "a box that is as wide as its swizzle");
}

TensorMap TensorMap::at(std::span<const uint64_t> parameters, uint64_t address) {
  require(address % kAlignmentBytes == 0 && address < parameters.size_bytes() &&
              parameters.size_bytes() - address >= kBytes,
          "to be a parameter that is aligned to 64 bytes");
  TensorMap map;
  std::memcpy(&map, std::as_bytes(parameters).data() + address, sizeof(map));
  require(map.mark_ == kMark, "to be encoded by the driver");
  return map;
}

int64_t TensorMap::boxBytes() const {
  int64_t sizeBytes = kElementBytes;
  for (uint32_t length : std::span(box_).first(rank_))
    sizeBytes *= length;
  return sizeBytes;
}

void TensorMap::copyBox(DeviceMemory &memory, std::span<const int32_t> coordinates, uint64_t target,
                        const std::function<std::byte *(uint64_t)> &chunkAt) const {
  require(coordinates.size() == rank_, "a coordinate for each dimension");
  if (target % kRunBytes != 0 || coordinates[0] * kElementBytes % int64_t{kChunkBytes} != 0)
    throw Fault("a box is not aligned to 128 bytes in shared memory, or to 16 in its tensor");
  int64_t first = std::max(coordinates[0], 0);
  int64_t end = std::min(coordinates[0] + kRunElements, static_cast<int64_t>(sizes_[0]));

  for (int64_t run = 0; run < boxBytes() / kRunBytes; ++run) {
    uint64_t source = address_ + first * kElementBytes;
    bool isInside = first < end;
    for (int64_t number = 1, rest = run; number < int64_t{rank_}; rest /= box_[number++]) {
      int64_t coordinate = coordinates[number] + rest % box_[number];
      isInside &= coordinate >= 0 && std::cmp_less(coordinate, sizes_[number]);
      source += coordinate * strideBytes_[number];
    }

    std::array<std::byte, kRunBytes> bytes = {};
    if (isInside) {
      const std::byte *from = memory.find(source, (end - first) * kElementBytes);
      if (!from)
        throw Fault("an address of global memory is out of bounds");
      std::memcpy(&bytes[(first - coordinates[0]) * kElementBytes], from,
                  (end - first) * kElementBytes);
    }
    for (size_t offset = 0; offset < kRunBytes; offset += kChunkBytes)
      std::memcpy(chunkAt(swizzled(target + run * kRunBytes + offset)), &bytes[offset],
                  kChunkBytes);
  }
}

} // namespace tegula::emulator
