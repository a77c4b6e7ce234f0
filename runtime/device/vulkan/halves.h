// Lets a kernel widen f16 in one instruction, where that is exact.
//
// Vulkan's instruction may take denormals as zeros, unless a kernel asks otherwise, which only some
// devices allow. So a kernel has a dozen exact instructions as well, and chooses by its one
// `OpSpecConstantFalse`. For such a device this makes that true, and adds the requests.
#pragma once

#include <vector>
#include <vulkan/vulkan_core.h>

namespace tegula::runtime::vulkan {

/// Changes nothing for any other device or kernel.
void widenHalvesNatively(std::vector<uint32_t> &kernel,
                         const VkPhysicalDeviceVulkan12Properties &device);

} // namespace tegula::runtime::vulkan
