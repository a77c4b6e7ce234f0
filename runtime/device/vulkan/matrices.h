// Finds a device's cooperative matrices, and fits kernels to them (format/cooperative_matrices.h).
//
// The extension is newer than Debian 12's headers, so its few structures are declared here.
#pragma once

#include "format/cooperative_matrices.h"

#include <array>
#include <span>
#include <vector>
#include <vulkan/vulkan_core.h>

namespace tegula::runtime::vulkan {

/// The structures that it fills in point into it.
class Matrices {
public:
  Matrices() = default;
  Matrices(const Matrices &) = delete;
  Matrices &operator=(const Matrices &) = delete;

  /// False unless the device has all that such kernels need. The other functions need true.
  bool find(PFN_vkGetInstanceProcAddr findFunction, VkInstance instance, VkPhysicalDevice device);

  /// Adds the features and the extensions. `features` is in the chain of `request`.
  void enable(VkDeviceCreateInfo &request, VkPhysicalDeviceVulkan12Features &features);

  /// If the kernel has matrices, sets their shape and the size of its subgroups.
  void fit(std::span<const uint32_t> kernel, VkPipelineShaderStageCreateInfo &stage) const;

private:
  /// VkPhysicalDeviceCooperativeMatrixFeaturesKHR
  struct Features {
    uint32_t sType = 1000506000;
    void *pNext = nullptr;
    VkBool32 cooperativeMatrix = VK_FALSE;
    VkBool32 cooperativeMatrixRobustBufferAccess = VK_FALSE;
  };

  void specialize(const format::MatrixLayout &layout);

  Features features_;
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroupFeatures_ = {};
  std::vector<const char *> extensions_;

  format::MatrixLayout layout_;
  std::array<VkSpecializationMapEntry, sizeof(layout_) / sizeof(uint32_t)> constants_ = {};
  VkSpecializationInfo specialization_ = {};
  /// Whether subgroups come in several sizes.
  bool choosesSize_ = false;
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size_ = {};
};

} // namespace tegula::runtime::vulkan
