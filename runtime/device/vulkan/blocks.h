// A Vulkan device's memory.
//
// Vulkan's own addresses could be mistaken for the host's. So each block also reserves a range of
// the host's addresses, with no memory behind it, and that is what the rest of the runtime sees.
#pragma once

#include "runtime/base/memory.h"
#include "runtime/device/vulkan/device.h"

#include <map>

namespace tegula::runtime::vulkan {

/// A place in a block.
struct Place {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;
  VkDeviceAddress address = 0;
  /// No other block has had this number, whereas a handle may be given out again.
  uint64_t block = 0;

  [[nodiscard]] Place after(uint64_t sizeBytes) const {
    return {buffer, offset + sizeBytes, address + sizeBytes, block};
  }
  bool operator==(const Place &) const = default;
};

/// One buffer with its own memory.
class Block {
public:
  explicit Block(const Device &device);
  Block(const Block &) = delete;
  Block &operator=(const Block &) = delete;
  ~Block();

  /// In the device's own memory, or in memory that the host maps. The first failure is returned.
  VkResult allocate(uint64_t sizeBytes, bool isMapped);

  [[nodiscard]] Place at(uint64_t offset) const {
    return {buffer_, offset, address_ + offset, number_};
  }
  [[nodiscard]] std::byte *mapped() const { return static_cast<std::byte *>(mapped_); }

private:
  const Device &device_;
  uint64_t number_;
  VkBuffer buffer_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
  VkDeviceAddress address_ = 0;
  void *mapped_ = nullptr;
};

/// Whether the address stands for memory on any Vulkan device of this process, open or lost.
bool isOnAnyDevice(const void *address);

class Blocks {
public:
  explicit Blocks(const Device &device) : device_(device) {}

  /// Null if there is no room.
  std::byte *allocate(size_t sizeBytes);
  void release(std::byte *address);

  /// All zeros if no block has the address.
  [[nodiscard]] Place find(uint64_t address) const;
  [[nodiscard]] Place find(const void *address) const {
    return find(reinterpret_cast<uintptr_t>(address));
  }

  /// Whether the device allows no more blocks, of any size.
  [[nodiscard]] bool areTooMany() const;
  /// While it stays the same, so does the place of each address.
  [[nodiscard]] uint64_t releaseCount() const { return releaseCount_; }
  [[nodiscard]] uint64_t usedBytes() const { return usedBytes_; }
  /// Of the largest heap that is the device's own.
  [[nodiscard]] uint64_t totalBytes() const;

private:
  struct Entry {
    Memory reserved;
    std::unique_ptr<Block> block;
  };

  const Device &device_;
  std::map<uint64_t, Entry> entries_;
  uint64_t usedBytes_ = 0;
  uint64_t releaseCount_ = 0;
};

} // namespace tegula::runtime::vulkan
