// Has the first Vulkan device compile kernels, and prints a line of JSON about each.
//
//     compile-spirv [--listings] KERNEL.spv...
//
// A line has the driver's "statistics" and "listings" by their names, or its "error". Nothing runs,
// so the device may be one that Mesa's AMD driver only pretends to have (RADV_FORCE_FAMILY).
#include "format/gpu_abi.h"
#include "runtime/device/vulkan/halves.h"
#include "runtime/device/vulkan/matrices.h"

#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <vector>

namespace {

using nlohmann::json;

void check(VkResult result, const std::string &verb) {
  if (result < VK_SUCCESS)
    throw std::runtime_error("cannot " + verb + ": Vulkan error " + std::to_string(result));
}

/// Vulkan's way to give a list: one call for its length, and one for its elements.
template <typename Element, typename Function, typename... Arguments>
std::vector<Element> listOf(Element blank, Function function, Arguments... arguments) {
  uint32_t count = 0;
  check(function(arguments..., &count, nullptr), "count a list");
  std::vector<Element> elements(count, blank);
  check(function(arguments..., &count, elements.data()), "read a list");
  return elements;
}

std::vector<uint32_t> readWords(const std::string &path) {
  std::vector<uint32_t> words(std::filesystem::file_size(path) / sizeof(uint32_t));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char *>(words.data()), std::ssize(words) * sizeof(uint32_t));
  return words;
}

json valueOf(const VkPipelineExecutableStatisticKHR &statistic) {
  switch (statistic.format) {
  case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR:
    return statistic.value.b32 != VK_FALSE;
  case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR:
    return statistic.value.i64;
  case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR:
    return statistic.value.u64;
  default:
    return statistic.value.f64;
  }
}

#define TEGULA_OF_DEVICE(name) reinterpret_cast<PFN_##name>(vkGetDeviceProcAddr(device_, #name))

/// It lasts as long as the process.
class Compiler {
public:
  Compiler() {
    VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                  .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo request{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    VkInstance instance = VK_NULL_HANDLE;
    check(vkCreateInstance(&request, nullptr, &instance), "find a driver");
    auto devices = listOf(VkPhysicalDevice(), vkEnumeratePhysicalDevices, instance);
    if (devices.empty())
      throw std::runtime_error("the driver has no device");
    open(instance, devices.front());

    VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  sizeof(tegula::format::VulkanLaunch)};
    VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                      .pushConstantRangeCount = 1,
                                      .pPushConstantRanges = &constants};
    check(vkCreatePipelineLayout(device_, &layout, nullptr, &layout_), "make a layout");
  }

  [[nodiscard]] json describe(std::vector<uint32_t> code, bool withListings) const {
    tegula::runtime::vulkan::widenHalvesNatively(code, limits12_);
    VkPipelineExecutableInfoKHR executable{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                           .pipeline = compile(code, withListings)};
    json description;
    for (const auto &statistic : listOf(
             VkPipelineExecutableStatisticKHR{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR},
             TEGULA_OF_DEVICE(vkGetPipelineExecutableStatisticsKHR), device_, &executable))
      description["statistics"][statistic.name] = valueOf(statistic);
    if (withListings)
      description["listings"] = listingsOf(executable);
    vkDestroyPipeline(device_, executable.pipeline, nullptr);
    return description;
  }

private:
  /// With all the features of Vulkan 1.2 that it has, but robust access, which changes the code.
  void open(VkInstance instance, VkPhysicalDevice physical) {
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR reports{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR};
    VkPhysicalDeviceVulkan12Features has12{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .pNext = &reports};
    VkPhysicalDeviceVulkan11Features has11{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &has12};
    VkPhysicalDeviceFeatures2 has{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                  .pNext = &has11};
    vkGetPhysicalDeviceFeatures2(physical, &has);
    has.features.robustBufferAccess = VK_FALSE;

    VkPhysicalDeviceProperties2 limits{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &limits12_};
    vkGetPhysicalDeviceProperties2(physical, &limits);

    float priority = 1;
    VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                  .queueCount = 1,
                                  .pQueuePriorities = &priority};
    const char *extension = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    VkDeviceCreateInfo request{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &has,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = 1,
                               .ppEnabledExtensionNames = &extension};
    hasMatrices_ = matrices_.find(vkGetInstanceProcAddr, instance, physical);
    if (hasMatrices_)
      matrices_.enable(request, has12);
    check(vkCreateDevice(physical, &request, nullptr, &device_), "open the device");
  }

  [[nodiscard]] VkPipeline compile(const std::vector<uint32_t> &code, bool withListings) const {
    VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                    .codeSize = code.size() * sizeof(uint32_t),
                                    .pCode = code.data()};
    VkShaderModule shader = VK_NULL_HANDLE;
    check(vkCreateShaderModule(device_, &source, nullptr, &shader), "read the kernel");

    VkComputePipelineCreateInfo request{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = shader,
                  .pName = tegula::format::kVulkanEntryName},
        .layout = layout_};
    if (hasMatrices_)
      matrices_.fit(code, request.stage);
    if (withListings)
      request.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
    VkPipeline pipeline = VK_NULL_HANDLE;
    VkResult result =
        vkCreateComputePipelines(device_, VK_NULL_HANDLE, 1, &request, nullptr, &pipeline);
    vkDestroyShaderModule(device_, shader, nullptr);
    check(result, "compile the kernel");
    return pipeline;
  }

  [[nodiscard]] json listingsOf(const VkPipelineExecutableInfoKHR &executable) const {
    auto read = TEGULA_OF_DEVICE(vkGetPipelineExecutableInternalRepresentationsKHR);
    auto listings = listOf(
        VkPipelineExecutableInternalRepresentationKHR{
            VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR},
        read, device_, &executable);
    std::vector<std::vector<char>> texts;
    for (auto &listing : listings)
      listing.pData = texts.emplace_back(listing.dataSize + 1).data();
    auto count = static_cast<uint32_t>(listings.size());
    check(read(device_, &executable, &count, listings.data()), "read the listings");

    json byName;
    for (const auto &listing : listings)
      byName[listing.name] = static_cast<const char *>(listing.pData);
    return byName;
  }

  tegula::runtime::vulkan::Matrices matrices_;
  VkPhysicalDeviceVulkan12Properties limits12_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  bool hasMatrices_ = false;
  VkDevice device_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
};

void describeAll(std::vector<std::string> words) {
  bool withListings = std::erase(words, "--listings") > 0;
  Compiler compiler;
  for (const std::string &path : words) {
    json description;
    try {
      description = compiler.describe(readWords(path), withListings);
    } catch (const std::runtime_error &error) {
      description["error"] = error.what();
    }
    // A driver may crash on the next kernel.
    std::cout << description << '\n' << std::flush;
  }
}

} // namespace

int main(int count, char **words) {
  try {
    describeAll({words + 1, words + count});
    return 0;
  } catch (const std::exception &error) {
    std::cerr << "compile-spirv: " << error.what() << '\n';
    return 1;
  }
}
