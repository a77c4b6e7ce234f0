// A Vulkan device with one compute queue, and the functions of libvulkan.so.1, found at run time.
#pragma once

#include "format/module_generated.h"
#include "runtime/base/status.h"
#include "runtime/device/vulkan/matrices.h"

#include <atomic>
#include <set>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

namespace tegula::runtime::vulkan {

// clang-format off
#define TEGULA_VULKAN_FUNCTIONS(X)                                                                 \
  X(vkDestroyInstance) X(vkEnumeratePhysicalDevices) X(vkGetPhysicalDeviceProperties2)             \
  X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties)                           \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkCreateDevice) X(vkDestroyDevice)                 \
  X(vkGetDeviceQueue) X(vkQueueSubmit) X(vkCreateFence) X(vkDestroyFence) X(vkResetFences)         \
  X(vkWaitForFences) X(vkCmdDispatchIndirect)                                                      \
  X(vkCreateBuffer) X(vkDestroyBuffer) X(vkGetBufferMemoryRequirements) X(vkAllocateMemory)        \
  X(vkFreeMemory) X(vkBindBufferMemory) X(vkMapMemory) X(vkGetBufferDeviceAddress)                 \
  X(vkCreateShaderModule) X(vkDestroyShaderModule) X(vkCreatePipelineLayout)                       \
  X(vkDestroyPipelineLayout) X(vkCreateComputePipelines) X(vkDestroyPipeline)                      \
  X(vkCreateCommandPool) X(vkDestroyCommandPool) X(vkAllocateCommandBuffers)                       \
  X(vkFreeCommandBuffers) X(vkBeginCommandBuffer) X(vkEndCommandBuffer)                            \
  X(vkCmdBindPipeline) X(vkCmdPushConstants) X(vkCmdDispatch) X(vkCmdPipelineBarrier)              \
  X(vkCmdCopyBuffer) X(vkCmdFillBuffer) X(vkCmdUpdateBuffer)
// clang-format on

struct Functions {
#define TEGULA_DECLARE(name) PFN_##name name = nullptr;
  TEGULA_VULKAN_FUNCTIONS(TEGULA_DECLARE)
  // These two are null without VK_EXT_debug_utils.
  TEGULA_DECLARE(vkCreateDebugUtilsMessengerEXT)
  TEGULA_DECLARE(vkDestroyDebugUtilsMessengerEXT)
#undef TEGULA_DECLARE
};

/// Such as "the device was lost".
std::string describe(VkResult result);

/// Threads may share it once it is open.
class Device {
public:
  Device() = default;
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;
  ~Device();

  /// The indices of the devices of the best kind.
  static std::vector<uint32_t> listBest();

  Status open(std::optional<uint32_t> index);

  /// A failure names each feature and limit that it lacks.
  Status checkSuits(const format::VariantT &variant) const;

  [[nodiscard]] const Functions &functions() const { return functions_; }
  [[nodiscard]] VkDevice handle() const { return device_; }
  [[nodiscard]] const std::string &name() const { return name_; }
  [[nodiscard]] const VkPhysicalDeviceProperties &properties() const { return properties_; }
  [[nodiscard]] const VkPhysicalDeviceMemoryProperties &memory() const { return memory_; }
  [[nodiscard]] const VkPhysicalDeviceVulkan12Properties &limits12() const { return limits12_; }
  [[nodiscard]] const Matrices &matrices() const { return matrices_; }
  [[nodiscard]] uint64_t largestBlockBytes() const { return largestBlockBytes_; }

  [[nodiscard]] VkInstance instance() const { return instance_; }
  [[nodiscard]] uint32_t queueFamily() const { return queueFamily_; }
  /// Whether a kernel can ask it to round floats of that many bits to the nearest.
  [[nodiscard]] bool canRoundToNearest(uint32_t bits) const { return nearestWidths_ & bits; }

  /// A resource failure that says "cannot VERB vulkan:0", unless `result` is success.
  Status check(VkResult result, std::string_view verb) const;
  /// Whether `check` has seen it lost, after a hang or a reset. That is for good.
  [[nodiscard]] bool isLost() const { return isLost_; }

private:
  Status createInstance();
  [[nodiscard]] std::vector<VkPhysicalDevice> allDevices() const;
  [[nodiscard]] VkPhysicalDeviceProperties propertiesOf(VkPhysicalDevice device) const;
  [[nodiscard]] std::vector<uint32_t> bestOf(std::span<const VkPhysicalDevice> devices) const;
  Status choose(std::optional<uint32_t> index);
  Status createDevice();
  Result<uint32_t> findQueueFamily() const;

  PFN_vkGetInstanceProcAddr findFunction_ = nullptr;
  Functions functions_;
  Matrices matrices_;
  VkInstance instance_ = VK_NULL_HANDLE;
  VkPhysicalDevice physical_ = VK_NULL_HANDLE;
  VkDevice device_ = VK_NULL_HANDLE;
  uint32_t queueFamily_ = 0;
  mutable std::atomic<bool> isLost_ = false;

  std::string name_ = "vulkan";
  VkPhysicalDeviceProperties properties_ = {};
  VkPhysicalDeviceVulkan12Properties limits12_ = {};
  VkPhysicalDeviceMemoryProperties memory_ = {};
  uint64_t largestBlockBytes_ = 0;
  /// The sum of those of 16, 32 and 64 that it can round to the nearest.
  uint32_t nearestWidths_ = 0;
  /// Those of format/gpu_abi.h that it has.
  std::set<std::string_view> features_;
};

} // namespace tegula::runtime::vulkan
