// How the runtime fits kernels to cooperative matrices, on mocks of several makers' devices.
#include "runtime/device/vulkan/matrices.h"

#include <cstring>
#include <gmock/gmock.h>
#include <map>

namespace tegula::runtime::vulkan {
namespace {

using testing::ElementsAre;

constexpr uint32_t kF16 = 0;
constexpr uint32_t kF32 = 1;

struct Mock {
  /// Rows, columns, depth and the type of the sums.
  std::vector<std::array<uint32_t, 4>> shapes;
  uint32_t fewestLanes;
  uint32_t mostLanes;
  VkShaderStageFlags stagesThatChoose = VK_SHADER_STAGE_COMPUTE_BIT;
  VkBool32 hasMemoryModel = VK_TRUE;
};

const Mock &mockOf(VkPhysicalDevice device) {
  return *reinterpret_cast<const Mock *>(device);
}

template <typename Structure>
Structure &inChain(void *first, uint32_t type) {
  auto *link = static_cast<VkBaseOutStructure *>(first);
  while (std::memcmp(link, &type, sizeof(type)) != 0)
    link = link->pNext;
  return *reinterpret_cast<Structure *>(link);
}

/// Any structure that Debian 12's headers lack.
template <size_t Count>
struct Newer {
  VkBaseOutStructure base;
  std::array<uint32_t, Count> members;
};

VkResult listExtensions(VkPhysicalDevice /*device*/, const char * /*layer*/, uint32_t *count,
                        VkExtensionProperties *list) {
  *count = 2;
  if (list) {
    list[0] = {"VK_EXT_subgroup_size_control"};
    list[1] = {"VK_KHR_cooperative_matrix"};
  }
  return VK_SUCCESS;
}

void getFeatures(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *chain) {
  inChain<Newer<2>>(chain, 1000506000).members = {VK_TRUE, VK_TRUE};
  auto &core = inChain<VkPhysicalDeviceVulkan12Features>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  core.shaderFloat16 = VK_TRUE;
  core.vulkanMemoryModel = mockOf(device).hasMemoryModel;
  auto &sizes = inChain<VkPhysicalDeviceSubgroupSizeControlFeatures>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
  sizes.subgroupSizeControl = sizes.computeFullSubgroups = VK_TRUE;
}

void getProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *chain) {
  inChain<Newer<1>>(chain, 1000506002).members = {VK_SHADER_STAGE_COMPUTE_BIT};
  inChain<VkPhysicalDeviceFloatControlsProperties>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES)
      .shaderSignedZeroInfNanPreserveFloat16 = VK_TRUE;
  auto &sizes = inChain<VkPhysicalDeviceSubgroupSizeControlProperties>(
      chain, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
  sizes.minSubgroupSize = mockOf(device).fewestLanes;
  sizes.maxSubgroupSize = mockOf(device).mostLanes;
  sizes.maxComputeWorkgroupSubgroups = 64;
  sizes.requiredSubgroupSizeStages = mockOf(device).stagesThatChoose;
}

VkResult listShapes(VkPhysicalDevice device, uint32_t *count, Newer<9> *list) {
  constexpr uint32_t kSubgroup = 3;
  *count = mockOf(device).shapes.size();
  if (list)
    for (auto [rows, columns, depth, sums] : mockOf(device).shapes)
      list++->members = {rows, columns, depth, kF16, kF16, sums, sums, VK_FALSE, kSubgroup};
  return VK_SUCCESS;
}

PFN_vkVoidFunction findFunction(VkInstance /*instance*/, const char *name) {
  auto any = [](auto *function) { return reinterpret_cast<PFN_vkVoidFunction>(function); };
  return std::map<std::string_view, PFN_vkVoidFunction>{
      {"vkEnumerateDeviceExtensionProperties", any(listExtensions)},
      {"vkGetPhysicalDeviceFeatures2", any(getFeatures)},
      {"vkGetPhysicalDeviceProperties2", any(getProperties)},
      {"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR", any(listShapes)}}[name];
}

/// The specialization constants and then any size that is required. Empty for no matrices.
std::vector<uint32_t> fittedTo(Mock mock, uint32_t capability = format::kMatrixCapability) {
  Matrices matrices;
  if (!matrices.find(findFunction, VK_NULL_HANDLE, reinterpret_cast<VkPhysicalDevice>(&mock)))
    return {};
  VkPipelineShaderStageCreateInfo stage = {};
  matrices.fit(std::array{0U, 0U, 0U, 0U, 0U, 0x20011U, 1U, 0x20011U, capability}, stage);
  if (stage.flags != VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT)
    return {};

  const VkSpecializationInfo &constants = *stage.pSpecializationInfo;
  std::vector<uint32_t> values(constants.mapEntryCount);
  for (const auto &entry : std::span(constants.pMapEntries, constants.mapEntryCount))
    std::memcpy(&values.at(entry.constantID),
                static_cast<const char *>(constants.pData) + entry.offset, entry.size);
  if (const auto *size =
          static_cast<const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *>(stage.pNext))
    values.push_back(size->requiredSubgroupSize);
  return values;
}

TEST(Matrices, TakeTheLargestShapeWithSumsOfF32) {
  Mock mock{{{16, 8, 8, kF32}, {16, 16, 16, kF16}, {16, 8, 16, kF32}}, 32, 32};
  EXPECT_THAT(fittedTo(mock), ElementsAre(16, 8, 16, 2, 4));
  mock.shapes.push_back({16, 16, 16, kF32});
  EXPECT_THAT(fittedTo(mock), ElementsAre(16, 16, 16, 2, 4));
}

TEST(Matrices, RequireTheSmallestSubgroupsThatWillDo) {
  EXPECT_THAT(fittedTo({{{16, 16, 16, kF32}}, 32, 64}), ElementsAre(16, 16, 16, 2, 4, 32));
  EXPECT_THAT(fittedTo({{{8, 16, 16, kF32}}, 16, 32}), ElementsAre(8, 16, 16, 4, 4, 16));
  EXPECT_THAT(fittedTo({{{8, 8, 16, kF32}}, 8, 32}), ElementsAre(8, 8, 16, 4, 8, 8));
  EXPECT_THAT(fittedTo({{{16, 16, 16, kF32}}, 8, 32}), ElementsAre(16, 16, 16, 2, 4, 32));
  EXPECT_THAT(fittedTo({{{16, 16, 16, kF32}}, 64, 64}), ElementsAre(16, 16, 16, 2, 2));
}

TEST(Matrices, AreNotUsedWhereAKernelWouldNotFit) {
  EXPECT_THAT(fittedTo({{{64, 64, 16, kF32}, {4, 8, 8, kF32}}, 16, 64}), ElementsAre());
  EXPECT_THAT(fittedTo({{{16, 16, 16, kF16}}, 32, 32}), ElementsAre());
  EXPECT_THAT(fittedTo({{{8, 8, 8, kF32}}, 4, 4}), ElementsAre());
  EXPECT_THAT(fittedTo({{{16, 16, 16, kF32}}, 32, 64, /*stagesThatChoose=*/0}), ElementsAre());
  EXPECT_THAT(fittedTo({.shapes = {{8, 8, 8, kF32}},
                        .fewestLanes = 8,
                        .mostLanes = 8,
                        .hasMemoryModel = VK_FALSE}),
              ElementsAre());
}

TEST(Matrices, LeaveOtherKernelsAlone) {
  EXPECT_THAT(fittedTo({{{16, 16, 16, kF32}}, 32, 64}, /*capability=*/11), ElementsAre());
}

TEST(MatrixLayout, CoversTheSmallestBlockExactly) {
  int layouts = 0;
  for (uint32_t sides = 0; sides < 8; ++sides) {
    for (uint32_t lanes = 1; lanes <= 256; ++lanes) {
      auto layout =
          format::layOutMatrices(8 << (sides & 1), 8 << (sides >> 1 & 1), 8 << (sides >> 2), lanes);
      if (!layout)
        continue;
      ++layouts;
      EXPECT_EQ(lanes * layout->subgroupsDown * layout->subgroupsAcross, format::kMatrixThreads);
      EXPECT_EQ(format::kMatrixBandRows % (layout->rows * layout->subgroupsDown), 0);
      EXPECT_EQ(format::kMatrixBlockColumns % (layout->columns * layout->subgroupsAcross), 0);
    }
  }
  EXPECT_EQ(layouts, 32);
}

} // namespace
} // namespace tegula::runtime::vulkan
