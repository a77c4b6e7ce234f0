// A libvulkan.so.1 that passes every call on to the real one, counts some, and does what lavapipe
// never would. The settings are variables of the environment:
//
//   TEGULA_SHIM_REJECT         no pipeline can be made, and the reason is this text
//   TEGULA_SHIM_LOSE_AFTER     the first device is lost once it has run so many dispatches
//   TEGULA_SHIM_NO_NEAREST     the device cannot be asked to round to the nearest
//   TEGULA_SHIM_DENORMALS      it claims to keep those of f16, with this denormBehaviorIndependence
//   TEGULA_SHIM_MOST_TILES     its maxComputeWorkGroupCount
//   TEGULA_SHIM_SHADER         a file that gets the last shader, as the driver does
//   TEGULA_SHIM_REPORT         a file that gets counts, as JSON, when a device is destroyed
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <fstream>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <string>
#include <vulkan/vulkan_core.h>

namespace {

struct Recorded {
  uint64_t dispatches = 0;
  uint64_t tiles = 0;
};

struct State {
  std::mutex mutex;
  /// The latest.
  VkInstance instance = VK_NULL_HANDLE;
  std::map<VkCommandBuffer, Recorded> recorded;
  VkQueue lostQueue = VK_NULL_HANDLE;
  bool hasBeenLost = false;
  /// Recordings and submissions count only if they dispatch.
  std::map<std::string, uint64_t> counts = {{"devices", 0},       {"recordings", 0},
                                            {"submissions", 0},   {"dispatches", 0},
                                            {"nearest_modes", 0}, {"most_submitted_tiles", 0}};
};

State &state() {
  // Never destroyed, since a program may close its device as it exits.
  static auto *theOne = new State;
  return *theOne;
}

const char *setting(const std::string &name) {
  return std::getenv(("TEGULA_SHIM_" + name).c_str());
}

void *loader() {
  static void *library = dlopen(TEGULA_VULKAN_LOADER, RTLD_NOW | RTLD_LOCAL);
  return library;
}

/// The loader's own entry finds the instance by its first argument, so it serves any of them.
#define REAL(name) reinterpret_cast<PFN_##name>(dlsym(loader(), #name))

void getProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties) {
  REAL(vkGetPhysicalDeviceProperties2)(device, properties);
  if (const char *most = setting("MOST_TILES"))
    properties->properties.limits.maxComputeWorkGroupCount[0] = std::stoul(most);
  for (auto *next = static_cast<VkBaseOutStructure *>(properties->pNext); next;
       next = next->pNext) {
    if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES &&
        setting("NO_NEAREST")) {
      auto &limits = *reinterpret_cast<VkPhysicalDeviceVulkan12Properties *>(next);
      limits.shaderRoundingModeRTEFloat16 = VK_FALSE;
      limits.shaderRoundingModeRTEFloat32 = VK_FALSE;
      limits.shaderRoundingModeRTEFloat64 = VK_FALSE;
    }
    if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES &&
        setting("DENORMALS")) {
      auto &limits = *reinterpret_cast<VkPhysicalDeviceVulkan12Properties *>(next);
      limits.shaderDenormPreserveFloat16 = limits.shaderDenormPreserveFloat64 = VK_TRUE;
      limits.denormBehaviorIndependence =
          static_cast<VkShaderFloatControlsIndependence>(std::stoi(setting("DENORMALS")));
    }
  }
}

VkResult createDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *request,
                      const VkAllocationCallbacks *allocator, VkDevice *device) {
  std::scoped_lock lock(state().mutex);
  ++state().counts["devices"];
  return REAL(vkCreateDevice)(physical, request, allocator, device);
}

void destroyDevice(VkDevice device, const VkAllocationCallbacks *allocator) {
  std::scoped_lock lock(state().mutex);
  if (const char *path = setting("REPORT"))
    std::ofstream(path) << nlohmann::json(state().counts);
  REAL(vkDestroyDevice)(device, allocator);
}

VkResult createShader(VkDevice device, const VkShaderModuleCreateInfo *source,
                      const VkAllocationCallbacks *allocator, VkShaderModule *shader) {
  constexpr uint32_t kModeOfOneOperand = 4 << 16 | 16;
  constexpr uint32_t kNearest = 4462;
  std::scoped_lock lock(state().mutex);
  for (size_t at = 5; at < source->codeSize / 4; at += source->pCode[at] >> 16)
    if (source->pCode[at] == kModeOfOneOperand && source->pCode[at + 2] == kNearest)
      ++state().counts["nearest_modes"];
  if (const char *path = setting("SHADER"))
    std::ofstream(path, std::ios::binary)
        .write(reinterpret_cast<const char *>(source->pCode),
               static_cast<std::streamsize>(source->codeSize));
  return REAL(vkCreateShaderModule)(device, source, allocator, shader);
}

VkResult createPipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                         const VkComputePipelineCreateInfo *requests,
                         const VkAllocationCallbacks *allocator, VkPipeline *pipelines) {
  const char *reason = setting("REJECT");
  if (!reason)
    return REAL(vkCreateComputePipelines)(device, cache, count, requests, allocator, pipelines);

  VkDebugUtilsMessengerCallbackDataEXT message{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CALLBACK_DATA_EXT, .pMessage = reason};
  auto tell = reinterpret_cast<PFN_vkSubmitDebugUtilsMessageEXT>(
      REAL(vkGetInstanceProcAddr)(state().instance, "vkSubmitDebugUtilsMessageEXT"));
  tell(state().instance, VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
       VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT, &message);
  std::fill_n(pipelines, count, VK_NULL_HANDLE);
  return VK_ERROR_UNKNOWN;
}

VkResult beginCommands(VkCommandBuffer commands, const VkCommandBufferBeginInfo *request) {
  std::scoped_lock lock(state().mutex);
  state().recorded[commands] = {};
  return REAL(vkBeginCommandBuffer)(commands, request);
}

void noteDispatch(VkCommandBuffer commands, uint64_t tiles) {
  std::scoped_lock lock(state().mutex);
  Recorded &recorded = state().recorded[commands];
  state().counts["recordings"] += recorded.dispatches++ == 0 ? 1 : 0;
  recorded.tiles += tiles;
}

void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  noteDispatch(commands, uint64_t{x} * y * z);
  REAL(vkCmdDispatch)(commands, x, y, z);
}

void dispatchIndirectly(VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize offset) {
  noteDispatch(commands, 0);
  REAL(vkCmdDispatchIndirect)(commands, buffer, offset);
}

/// The runtime submits one command buffer at a time.
VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence) {
  std::scoped_lock lock(state().mutex);
  auto &counts = state().counts;
  const Recorded &recorded = state().recorded[*submissions->pCommandBuffers];
  const char *limit = setting("LOSE_AFTER");
  if (limit && recorded.dispatches > 0 && counts["dispatches"] >= std::stoul(limit) &&
      !std::exchange(state().hasBeenLost, true))
    state().lostQueue = queue;
  if (queue == state().lostQueue)
    return VK_ERROR_DEVICE_LOST;

  counts["submissions"] += recorded.dispatches > 0 ? 1 : 0;
  counts["dispatches"] += recorded.dispatches;
  counts["most_submitted_tiles"] = std::max(counts["most_submitted_tiles"], recorded.tiles);
  return REAL(vkQueueSubmit)(queue, count, submissions, fence);
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming, *-missing-prototypes): the API is Khronos's.
extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
#define OWN(name, function)                                                                        \
  {                                                                                                \
    #name, reinterpret_cast<PFN_vkVoidFunction>(PFN_##name{function})                              \
  }
  static const std::map<std::string, PFN_vkVoidFunction> kOwn = {
      OWN(vkGetPhysicalDeviceProperties2, getProperties),
      OWN(vkCreateDevice, createDevice),
      OWN(vkDestroyDevice, destroyDevice),
      OWN(vkCreateShaderModule, createShader),
      OWN(vkCreateComputePipelines, createPipelines),
      OWN(vkBeginCommandBuffer, beginCommands),
      OWN(vkCmdDispatch, dispatch),
      OWN(vkCmdDispatchIndirect, dispatchIndirectly),
      OWN(vkQueueSubmit, submit)};
#undef OWN
  if (instance)
    state().instance = instance;
  return kOwn.contains(name) ? kOwn.at(name) : REAL(vkGetInstanceProcAddr)(instance, name);
}
