#include "runtime/device/vulkan/halves.h"

#include <algorithm>

namespace tegula::runtime::vulkan {
namespace {

// From SPIR-V's specification. An instruction starts with its length and its opcode.
constexpr size_t kHeaderWords = 5;
constexpr uint32_t kOpModeOfWidth = 4 << 16 | 16;
constexpr uint32_t kOpCapability = 2 << 16 | 17;
constexpr uint32_t kOpSpecConstantTrue = 3 << 16 | 48;
constexpr uint32_t kOpSpecConstantFalse = 3 << 16 | 49;
constexpr uint32_t kDenormalsMode = 4459;
constexpr uint32_t kInfinitiesMode = 4461;
constexpr uint32_t kDenormalsCapability = 4464;

/// Some devices have one setting for f16 and f64.
bool isTiedToF64(const VkPhysicalDeviceVulkan12Properties &device) {
  return device.denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY;
}

bool widensExactly(const VkPhysicalDeviceVulkan12Properties &device) {
  return device.shaderDenormPreserveFloat16 && device.shaderSignedZeroInfNanPreserveFloat16 &&
         (isTiedToF64(device)
              ? device.shaderDenormPreserveFloat64
              : device.denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL);
}

} // namespace

void widenHalvesNatively(std::vector<uint32_t> &kernel,
                         const VkPhysicalDeviceVulkan12Properties &device) {
  if (!widensExactly(device))
    return;

  size_t choice = 0;
  size_t mode = 0;
  bool keepsInfinities = false;
  for (size_t at = kHeaderWords; at + 3 < kernel.size(); at += std::max(kernel[at] >> 16, 1U)) {
    if (kernel[at] == kOpSpecConstantFalse)
      choice = at;
    if (kernel[at] == kOpModeOfWidth) {
      mode = at;
      keepsInfinities |= kernel[at + 2] == kInfinitiesMode && kernel[at + 3] == 16;
    }
  }
  if (choice == 0 || mode == 0)
    return;

  auto request = [&, entry = kernel[mode + 1]](uint32_t what, uint32_t bits) {
    kernel.insert(kernel.begin() + static_cast<ptrdiff_t>(mode),
                  {kOpModeOfWidth, entry, what, bits});
  };
  kernel[choice] = kOpSpecConstantTrue;
  request(kDenormalsMode, 16);
  if (isTiedToF64(device))
    request(kDenormalsMode, 64);
  if (!keepsInfinities)
    request(kInfinitiesMode, 16);
  kernel.insert(kernel.begin() + kHeaderWords, {kOpCapability, kDenormalsCapability});
}

} // namespace tegula::runtime::vulkan
