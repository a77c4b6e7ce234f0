#include "runtime/device/vulkan/pipelines.h"

#include "format/gpu_abi.h"
#include "runtime/device/parallel_loading.h"
#include "runtime/device/vulkan/halves.h"

#include <cstring>
#include <mutex>

namespace tegula::runtime::vulkan {
namespace {

// From SPIR-V's specification.
constexpr size_t kHeaderWords = 5;
constexpr uint32_t kOpExecutionMode = 16;
constexpr uint32_t kOpCapability = 17;
constexpr uint32_t kNearestMode = 4462;
constexpr uint32_t kNearestCapability = 4467;

bool asksForMissingRounding(std::span<const uint32_t> instruction, const Device &device) {
  uint32_t opcode = instruction[0] & UINT16_MAX;
  if (opcode == kOpCapability && instruction.size() == 2 && instruction[1] == kNearestCapability)
    return !device.canRoundToNearest(16 | 32 | 64);
  return opcode == kOpExecutionMode && instruction.size() == 4 && instruction[2] == kNearestMode &&
         !device.canRoundToNearest(instruction[3]);
}

/// A kernel asks to round each width of float to the nearest. Where a device cannot be asked, it
/// rounds in its own way, which Vulkan allows to be towards zero.
std::vector<uint32_t> wordsFor(const Device &device, Bytes code) {
  std::vector<uint32_t> words(code.size() / sizeof(uint32_t));
  std::memcpy(words.data(), code.data(), words.size() * sizeof(uint32_t));
  for (size_t at = kHeaderWords; at < words.size();) {
    size_t length = std::clamp<size_t>(words[at] >> 16, 1, words.size() - at);
    auto start = words.begin() + static_cast<ptrdiff_t>(at);
    if (asksForMissingRounding({start, length}, device))
      words.erase(start, start + static_cast<ptrdiff_t>(length));
    else
      at += length;
  }
  widenHalvesNatively(words, device.limits12());
  return words;
}

/// A driver may write to it from any thread.
struct Log {
  std::mutex mutex;
  std::string &text;
};

VKAPI_ATTR VkBool32 VKAPI_CALL addToLog(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                        VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                                        const VkDebugUtilsMessengerCallbackDataEXT *message,
                                        void *context) {
  Log &log = *static_cast<Log *>(context);
  std::scoped_lock lock(log.mutex);
  log.text += concat(message->pMessage ? message->pMessage : "", "\n");
  return VK_FALSE;
}

} // namespace

Pipelines::~Pipelines() {
  for (VkPipeline pipeline : pipelines_)
    functions_.vkDestroyPipeline(device_.handle(), pipeline, nullptr);
  functions_.vkDestroyPipelineLayout(device_.handle(), layout_, nullptr);
}

Status Pipelines::load(const Gpu &gpu, const format::VariantT &variant, Bytes code) {
  constexpr std::string_view kVerb = "load kernels on";
  VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(format::VulkanLaunch)};
  VkPipelineLayoutCreateInfo request{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                     .pushConstantRangeCount = 1,
                                     .pPushConstantRanges = &constants};
  TEGULA_TRY(device_.check(
      functions_.vkCreatePipelineLayout(device_.handle(), &request, nullptr, &layout_), kVerb));

  auto wordsOf = [&](const format::KernelT &kernel) {
    return wordsFor(device_, code.subspan(kernel.entry_offset, kernel.code_bytes));
  };
  pipelines_.resize(variant.kernels.size());
  Status all = loadInParallel(pipelines_.size(), [&](size_t number) {
    return device_.check(compile(wordsOf(*variant.kernels[number]), pipelines_[number]), kVerb);
  });
  if (all.ok() || device_.isLost())
    return all;

  // What is missing is tried again alone, so that the log is of one kernel. Drivers have no code of
  // their own for a kernel that they cannot compile, and some say that memory ran out.
  for (size_t number = 0; number < pipelines_.size(); ++number) {
    const format::KernelT &kernel = *variant.kernels[number];
    std::string log;
    if (!pipelines_[number])
      if (VkResult result = compileWithLog(wordsOf(kernel), pipelines_[number], log))
        return gpu.rejection(kernel.name, describe(result), log);
  }
  return {};
}

VkResult Pipelines::compile(std::span<const uint32_t> words, VkPipeline &pipeline) const {
  VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                  .codeSize = words.size_bytes(),
                                  .pCode = words.data()};
  VkShaderModule shader = VK_NULL_HANDLE;
  if (VkResult result =
          functions_.vkCreateShaderModule(device_.handle(), &source, nullptr, &shader))
    return result;

  VkComputePipelineCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader,
                .pName = format::kVulkanEntryName},
      .layout = layout_};
  device_.matrices().fit(words, request.stage);
  VkPipeline made = VK_NULL_HANDLE;
  VkResult result = functions_.vkCreateComputePipelines(device_.handle(), VK_NULL_HANDLE, 1,
                                                        &request, nullptr, &made);
  functions_.vkDestroyShaderModule(device_.handle(), shader, nullptr);
  if (result == VK_SUCCESS)
    pipeline = made;
  return result;
}

/// It listens only for so long, since the validation layers print nothing while anyone does.
VkResult Pipelines::compileWithLog(std::span<const uint32_t> words, VkPipeline &pipeline,
                                   std::string &log) const {
  Log shared{{}, log};
  VkDebugUtilsMessengerCreateInfoEXT request{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = addToLog,
      .pUserData = &shared};
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  bool isListening = functions_.vkCreateDebugUtilsMessengerEXT &&
                     functions_.vkCreateDebugUtilsMessengerEXT(device_.instance(), &request,
                                                               nullptr, &messenger) == VK_SUCCESS;
  VkResult result = compile(words, pipeline);
  if (isListening)
    functions_.vkDestroyDebugUtilsMessengerEXT(device_.instance(), messenger, nullptr);
  return result;
}

} // namespace tegula::runtime::vulkan
