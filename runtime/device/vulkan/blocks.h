// A Vulkan device's memory.
//
// Vulkan's own addresses could be mistaken for the host's. So each block also reserves a range of
// the host's addresses, with no memory behind it, and that is what the rest of the runtime sees.
#pragma once

#include "runtime/base/memory.h"
#include "runtime/device/vulkan/device.h"

#include <map>

namespace tegula::runtime::vulkan {

/// One buffer with its own memory.
class Block {
public:
  explicit Block(Device &device) : device_(device) {}
  Block(const Block &) = delete;
  Block &operator=(const Block &) = delete;
  ~Block();

  /// In the device's own memory, or in memory that the host maps. The first failure is returned.
  VkResult allocate(uint64_t sizeBytes, bool isMapped);

  [[nodiscard]] VkBuffer buffer() const { return buffer_; }
  [[nodiscard]] VkDeviceAddress address() const { return address_; }
  [[nodiscard]] std::byte *mapped() const { return static_cast<std::byte *>(mapped_); }

private:
  Device &device_;
  VkBuffer buffer_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
  VkDeviceAddress address_ = 0;
  void *mapped_ = nullptr;
};

/// A place in a block.
struct Place {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;
  VkDeviceAddress address = 0;
};

class Blocks {
public:
  explicit Blocks(Device &device) : device_(device) {}

  /// Null if there is no room.
  std::byte *allocate(size_t sizeBytes);
  void release(std::byte *address);

  /// All zeros if no block has the address.
  [[nodiscard]] Place find(uint64_t address) const;

  [[nodiscard]] uint64_t usedBytes() const { return usedBytes_; }
  /// Of the largest heap that is the device's own.
  [[nodiscard]] uint64_t totalBytes() const;

private:
  struct Entry {
    Memory reserved;
    std::unique_ptr<Block> block;
  };

  Device &device_;
  std::map<uint64_t, Entry> entries_;
  uint64_t usedBytes_ = 0;
};

} // namespace tegula::runtime::vulkan
