#include "runtime/device/vulkan/blocks.h"

#include <mutex>
#include <sys/mman.h>

namespace tegula::runtime::vulkan {
namespace {

/// Left for the driver, for staging and for each session's arguments. A guess.
constexpr uint32_t kSpareAllocations = 256;

/// Drivers list the better types first. Those with other flags need features of their own.
std::optional<uint32_t> findType(const VkPhysicalDeviceMemoryProperties &memory, uint32_t allowed,
                                 VkMemoryPropertyFlags wanted) {
  constexpr VkMemoryPropertyFlags kPlain =
      VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
      VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
    VkMemoryPropertyFlags flags = memory.memoryTypes[type].propertyFlags;
    if ((allowed >> type & 1) && (flags & wanted) == wanted && (flags & ~kPlain) == 0)
      return type;
  }
  return std::nullopt;
}

/// The size of each range that any device has reserved, by its start.
struct Ranges {
  std::mutex mutex;
  std::map<uintptr_t, size_t> sizes;
};

Ranges &ranges() {
  // Never destroyed, since a program may release memory as it exits.
  static auto *all = new Ranges;
  return *all;
}

} // namespace

bool isOnAnyDevice(const void *address) {
  std::scoped_lock lock(ranges().mutex);
  auto number = reinterpret_cast<uintptr_t>(address);
  auto after = ranges().sizes.upper_bound(number);
  return after != ranges().sizes.begin() &&
         number - std::prev(after)->first < std::prev(after)->second;
}

Block::Block(const Device &device) : device_(device) {
  static std::atomic<uint64_t> count = 0;
  number_ = ++count;
}

Block::~Block() {
  if (buffer_)
    device_.functions().vkDestroyBuffer(device_.handle(), buffer_, nullptr);
  if (memory_)
    device_.functions().vkFreeMemory(device_.handle(), memory_, nullptr);
}

VkResult Block::allocate(uint64_t sizeBytes, bool isMapped) {
  const Functions &functions = device_.functions();
  VkDevice device = device_.handle();
  VkBufferCreateInfo buffer{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = sizeBytes,
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT};
  if (VkResult result = functions.vkCreateBuffer(device, &buffer, nullptr, &buffer_))
    return result;

  VkMemoryRequirements needs = {};
  functions.vkGetBufferMemoryRequirements(device, buffer_, &needs);
  VkMemoryPropertyFlags wanted =
      isMapped ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
               : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  // The host reads uncached memory very slowly.
  std::optional<uint32_t> type =
      findType(device_.memory(), needs.memoryTypeBits, wanted | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  if (!isMapped || !type)
    type = findType(device_.memory(), needs.memoryTypeBits, wanted);
  if (!type)
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;

  VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                  .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo request{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                               .pNext = &flags,
                               .allocationSize = needs.size,
                               .memoryTypeIndex = *type};
  if (VkResult result = functions.vkAllocateMemory(device, &request, nullptr, &memory_))
    return result;
  if (VkResult result = functions.vkBindBufferMemory(device, buffer_, memory_, 0))
    return result;

  VkBufferDeviceAddressInfo question{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                     .buffer = buffer_};
  address_ = functions.vkGetBufferDeviceAddress(device, &question);
  return isMapped ? functions.vkMapMemory(device, memory_, 0, VK_WHOLE_SIZE, 0, &mapped_)
                  : VK_SUCCESS;
}

/// Some drivers grant more than the heap has, and fail later.
std::byte *Blocks::allocate(size_t sizeBytes) {
  sizeBytes = std::max<size_t>(sizeBytes, 1);
  auto block = std::make_unique<Block>(device_);
  if (sizeBytes > device_.largestBlockBytes() || !fitsIn(usedBytes_, sizeBytes, totalBytes()) ||
      areTooMany() || block->allocate(sizeBytes, /*isMapped=*/false) != VK_SUCCESS)
    return nullptr;

  void *range =
      mmap(nullptr, sizeBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED)
    return nullptr;
  usedBytes_ += sizeBytes;
  entries_[reinterpret_cast<uintptr_t>(range)] = {Memory::adoptMapping(range, sizeBytes),
                                                  std::move(block)};
  std::scoped_lock lock(ranges().mutex);
  ranges().sizes[reinterpret_cast<uintptr_t>(range)] = sizeBytes;
  return static_cast<std::byte *>(range);
}

void Blocks::release(std::byte *address) {
  auto entry = entries_.find(reinterpret_cast<uintptr_t>(address));
  usedBytes_ -= entry->second.reserved.size();
  ++releaseCount_;
  std::scoped_lock lock(ranges().mutex);
  ranges().sizes.erase(entry->first);
  entries_.erase(entry);
}

Place Blocks::find(uint64_t address) const {
  auto after = entries_.upper_bound(address);
  if (after == entries_.begin())
    return {};
  const auto &[start, entry] = *std::prev(after);
  uint64_t offset = address - start;
  if (offset >= entry.reserved.size())
    return {};
  return entry.block->at(offset);
}

bool Blocks::areTooMany() const {
  return entries_.size() + kSpareAllocations >=
         device_.properties().limits.maxMemoryAllocationCount;
}

uint64_t Blocks::totalBytes() const {
  uint64_t largest = 0;
  for (const VkMemoryHeap &heap :
       std::span(device_.memory().memoryHeaps, device_.memory().memoryHeapCount))
    if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
      largest = std::max<uint64_t>(largest, heap.size);
  return largest;
}

} // namespace tegula::runtime::vulkan
