// The emulated GPU's memory. Its addresses are reserved in the process but cannot be touched, so a
// host that reads one crashes, as it would with a real GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace tegula::emulator {

/// In memory that nothing has written. As a float of any common type it is huge.
constexpr int kPoison = 0x7b;

class DeviceMemory {
public:
  explicit DeviceMemory(size_t totalBytes) : totalBytes_(totalBytes) {}

  /// Zero if there is no room.
  uint64_t allocate(size_t sizeBytes);
  /// False unless a block starts there.
  bool release(uint64_t address);

  /// The bytes behind the address. Null unless they are all in one block.
  std::byte *find(uint64_t address, size_t sizeBytes);

  [[nodiscard]] size_t totalBytes() const { return totalBytes_; }
  [[nodiscard]] size_t usedBytes() const { return usedBytes_; }
  [[nodiscard]] size_t peakBytes() const { return peakBytes_; }

private:
  struct Block {
    uint64_t address = 0;
    size_t sizeBytes = 0;
    std::byte *content = nullptr;
  };

  size_t totalBytes_;
  size_t usedBytes_ = 0;
  size_t peakBytes_ = 0;
  std::map<uint64_t, Block> blocks_;
  Block lastFound_;
};

} // namespace tegula::emulator
