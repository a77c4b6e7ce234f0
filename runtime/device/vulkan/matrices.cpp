#include "runtime/device/vulkan/matrices.h"

#include "format/gpu_abi.h"

#include <tuple>

namespace tegula::runtime::vulkan {
namespace {

/// With Vulkan 1.3 the second is part of the core, but devices still list it.
constexpr std::array kExtensions = {"VK_KHR_cooperative_matrix",
                                    VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME};

/// VkPhysicalDeviceCooperativeMatrixPropertiesKHR
struct Stages {
  uint32_t sType = 1000506002;
  void *pNext = nullptr;
  VkShaderStageFlags cooperativeMatrixSupportedStages = 0;
};

/// VkCooperativeMatrixPropertiesKHR
struct Shape {
  uint32_t sType = 1000506001;
  void *pNext = nullptr;
  uint32_t rows = 0;
  uint32_t columns = 0;
  uint32_t depth = 0;
  /// Of both factors, the addend and the result.
  std::array<uint32_t, 4> types = {};
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
};

constexpr uint32_t kFloat16 = 0;
constexpr uint32_t kFloat32 = 1;
constexpr uint32_t kSubgroupScope = 3;

using ListShapes = VkResult(VKAPI_PTR *)(VkPhysicalDevice, uint32_t *, Shape *);

bool hasExtensions(PFN_vkEnumerateDeviceExtensionProperties list, VkPhysicalDevice device) {
  uint32_t count = 0;
  list(device, nullptr, &count, nullptr);
  std::vector<VkExtensionProperties> all(count);
  list(device, nullptr, &count, all.data());
  return std::ranges::all_of(kExtensions, [&](std::string_view name) {
    return std::ranges::any_of(all, [&](const auto &one) { return one.extensionName == name; });
  });
}

/// Those for f16 with sums of f32, the largest first.
std::vector<Shape> shapesOf(ListShapes list, VkPhysicalDevice device) {
  uint32_t count = 0;
  list(device, &count, nullptr);
  std::vector<Shape> shapes(count);
  list(device, &count, shapes.data());
  std::erase_if(shapes, [](const Shape &shape) {
    return shape.types != std::array{kFloat16, kFloat16, kFloat32, kFloat32} || shape.saturates ||
           shape.scope != kSubgroupScope;
  });
  std::ranges::sort(shapes, std::greater(), [](const Shape &shape) {
    return std::tuple(shape.depth, shape.rows, shape.columns);
  });
  return shapes;
}

/// With the smallest subgroups that will do: AMD's of 64 hold each factor twice as often as those
/// of 32, and Intel's matrices are as wide as its smallest.
std::optional<format::MatrixLayout>
chooseLayout(std::span<const Shape> shapes,
             const VkPhysicalDeviceSubgroupSizeControlProperties &sizes) {
  for (const Shape &shape : shapes)
    for (uint32_t lanes = std::max(sizes.minSubgroupSize, format::kVulkanSubgroupLanes);
         lanes <= std::min(sizes.maxSubgroupSize, format::kMatrixThreads); lanes *= 2)
      if (auto layout = format::layOutMatrices(shape.rows, shape.columns, shape.depth, lanes);
          layout && (sizes.minSubgroupSize == sizes.maxSubgroupSize ||
                     format::kMatrixThreads / lanes <= sizes.maxComputeWorkgroupSubgroups))
        return layout;
  return std::nullopt;
}

/// The capabilities come first, after a header.
bool hasMatrices(std::span<const uint32_t> kernel) {
  constexpr size_t kHeaderWords = 5;
  constexpr uint32_t kOpCapability = 2 << 16 | 17;
  for (size_t at = kHeaderWords; at + 1 < kernel.size() && kernel[at] == kOpCapability; at += 2)
    if (kernel[at + 1] == format::kMatrixCapability)
      return true;
  return false;
}

} // namespace

#define TEGULA_FOUND(name) reinterpret_cast<PFN_##name>(findFunction(instance, #name))

bool Matrices::find(PFN_vkGetInstanceProcAddr findFunction, VkInstance instance,
                    VkPhysicalDevice device) {
  if (!hasExtensions(TEGULA_FOUND(vkEnumerateDeviceExtensionProperties), device))
    return false;

  subgroupFeatures_ = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
                       .pNext = &features_};
  VkPhysicalDeviceVulkan12Features has12{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .pNext = &subgroupFeatures_};
  VkPhysicalDeviceFeatures2 has{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                .pNext = &has12};
  TEGULA_FOUND(vkGetPhysicalDeviceFeatures2)(device, &has);

  Stages stages;
  VkPhysicalDeviceSubgroupSizeControlProperties sizes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES,
      .pNext = &stages};
  VkPhysicalDeviceFloatControlsProperties floats{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES, .pNext = &sizes};
  VkPhysicalDeviceProperties2 limits{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                     .pNext = &floats};
  TEGULA_FOUND(vkGetPhysicalDeviceProperties2)(device, &limits);

  choosesSize_ = sizes.minSubgroupSize != sizes.maxSubgroupSize;
  bool knowsSize =
      !choosesSize_ || (subgroupFeatures_.subgroupSizeControl &&
                        (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT));
  auto list = reinterpret_cast<ListShapes>(
      findFunction(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (!list || !features_.cooperativeMatrix || !has12.vulkanMemoryModel || !has12.shaderFloat16 ||
      !floats.shaderSignedZeroInfNanPreserveFloat16 || !subgroupFeatures_.computeFullSubgroups ||
      !knowsSize || !(stages.cooperativeMatrixSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT))
    return false;

  std::optional<format::MatrixLayout> layout = chooseLayout(shapesOf(list, device), sizes);
  if (layout)
    specialize(*layout);
  return layout.has_value();
}

void Matrices::specialize(const format::MatrixLayout &layout) {
  constexpr uint32_t kBytes = sizeof(uint32_t);
  layout_ = layout;
  for (uint32_t number = 0; number < constants_.size(); ++number)
    constants_[number] = {number, number * kBytes, kBytes};
  specialization_ = {static_cast<uint32_t>(constants_.size()), constants_.data(), sizeof(layout_),
                     &layout_};
  size_ = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
           .requiredSubgroupSize = layout.subgroupLanes()};
}

void Matrices::enable(VkDeviceCreateInfo &request, VkPhysicalDeviceVulkan12Features &features) {
  features.shaderFloat16 = VK_TRUE;
  features.vulkanMemoryModel = VK_TRUE;
  features_ = {.pNext = features.pNext, .cooperativeMatrix = VK_TRUE};
  features.pNext = &subgroupFeatures_;

  extensions_.assign(request.ppEnabledExtensionNames,
                     request.ppEnabledExtensionNames + request.enabledExtensionCount);
  extensions_.insert(extensions_.end(), kExtensions.begin(), kExtensions.end());
  request.enabledExtensionCount = extensions_.size();
  request.ppEnabledExtensionNames = extensions_.data();
}

void Matrices::fit(std::span<const uint32_t> kernel, VkPipelineShaderStageCreateInfo &stage) const {
  if (!hasMatrices(kernel))
    return;
  stage.pNext = choosesSize_ ? &size_ : nullptr;
  stage.flags |= VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  stage.pSpecializationInfo = &specialization_;
}

} // namespace tegula::runtime::vulkan
