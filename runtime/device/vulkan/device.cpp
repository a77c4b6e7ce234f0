#include "runtime/device/vulkan/device.h"

#include "format/gpu_abi.h"
#include "runtime/device/gpu.h"

#include <algorithm>
#include <dlfcn.h>

namespace tegula::runtime::vulkan {
namespace {

/// Lower is better.
int rankOf(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU)
    return 0;
  return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 2 : 1;
}

bool hasInstanceExtension(PFN_vkGetInstanceProcAddr find, std::string_view name) {
  auto list = reinterpret_cast<PFN_vkEnumerateInstanceExtensionProperties>(
      find(nullptr, "vkEnumerateInstanceExtensionProperties"));
  uint32_t count = 0;
  list(nullptr, &count, nullptr);
  std::vector<VkExtensionProperties> extensions(count);
  list(nullptr, &count, extensions.data());
  return std::ranges::any_of(extensions,
                             [&](const auto &one) { return one.extensionName == name; });
}

} // namespace

std::string describe(VkResult result) {
  switch (result) {
  case VK_ERROR_OUT_OF_HOST_MEMORY:
    return "the host is out of memory";
  case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    return "the device is out of memory";
  case VK_ERROR_DEVICE_LOST:
    return "the device was lost";
  case VK_ERROR_INCOMPATIBLE_DRIVER:
    return "there is no driver";
  case VK_ERROR_INITIALIZATION_FAILED:
    return "the driver could not set it up";
  case VK_ERROR_UNKNOWN:
    return "the driver gives no reason";
  case VK_ERROR_INVALID_SHADER_NV:
    return "the shader is not valid";
  default:
    return concat("Vulkan error ", static_cast<int>(result));
  }
}

Device::~Device() {
  if (device_)
    functions_.vkDestroyDevice(device_, nullptr);
  if (functions_.vkDestroyInstance)
    functions_.vkDestroyInstance(instance_, nullptr);
}

Status Device::open(std::optional<uint32_t> index) {
  TEGULA_TRY(createInstance());
  TEGULA_TRY(choose(index));
  return createDevice();
}

/// The loader is never unloaded.
Status Device::createInstance() {
  void *library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      library ? dlsym(library, "vkGetInstanceProcAddr") : nullptr);
  if (!find)
    return needs("Vulkan's loader, libvulkan.so.1");

  findFunction_ = find;

  VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                .pEngineName = "Tegula",
                                .apiVersion = VK_API_VERSION_1_2};
  // It is how a driver tells why it rejects a kernel.
  const char *messages = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  bool hasMessages = hasInstanceExtension(find, messages);
  VkInstanceCreateInfo request{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               .pApplicationInfo = &application,
                               .enabledExtensionCount = hasMessages ? 1U : 0U,
                               .ppEnabledExtensionNames = &messages};
  auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  if (VkResult result = create(&request, nullptr, &instance_); result != VK_SUCCESS)
    return needs("a Vulkan device: ", describe(result));

  bool hasAll = true;
#define TEGULA_FIND(name)                                                                          \
  functions_.name = reinterpret_cast<PFN_##name>(find(instance_, #name));                          \
  hasAll &= functions_.name != nullptr;
  TEGULA_VULKAN_FUNCTIONS(TEGULA_FIND)
  if (hasMessages) {
    TEGULA_FIND(vkCreateDebugUtilsMessengerEXT)
    TEGULA_FIND(vkDestroyDebugUtilsMessengerEXT)
  }
#undef TEGULA_FIND
  return hasAll ? Status() : needs("a loader for Vulkan 1.2");
}

std::vector<VkPhysicalDevice> Device::allDevices() const {
  uint32_t count = 0;
  functions_.vkEnumeratePhysicalDevices(instance_, &count, nullptr);
  std::vector<VkPhysicalDevice> devices(count);
  functions_.vkEnumeratePhysicalDevices(instance_, &count, devices.data());
  return devices;
}

VkPhysicalDeviceProperties Device::propertiesOf(VkPhysicalDevice device) const {
  VkPhysicalDeviceProperties2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  functions_.vkGetPhysicalDeviceProperties2(device, &all);
  return all.properties;
}

std::vector<uint32_t> Device::bestOf(std::span<const VkPhysicalDevice> devices) const {
  std::vector<std::pair<bool, int>> faults;
  for (VkPhysicalDevice device : devices) {
    VkPhysicalDeviceProperties properties = propertiesOf(device);
    faults.emplace_back(properties.apiVersion < VK_API_VERSION_1_2, rankOf(properties.deviceType));
  }
  std::vector<uint32_t> best;
  for (uint32_t index = 0; index < faults.size(); ++index)
    if (faults[index] == std::ranges::min(faults))
      best.push_back(index);
  return best;
}

std::vector<uint32_t> Device::listBest() {
  Device lister;
  return lister.createInstance().ok() ? lister.bestOf(lister.allDevices())
                                      : std::vector<uint32_t>();
}

Status Device::choose(std::optional<uint32_t> index) {
  std::vector<VkPhysicalDevice> devices = allDevices();
  if (index.value_or(0) >= devices.size())
    return needs("vulkan:", index.value_or(0), ", but there are ",
                 counted(devices.size(), "Vulkan device"));

  uint32_t chosen = index ? *index : bestOf(devices).front();
  physical_ = devices[chosen];
  properties_ = propertiesOf(physical_);
  functions_.vkGetPhysicalDeviceMemoryProperties(physical_, &memory_);
  name_ = concat(format::kVulkanArchitecture, ":", chosen);
  if (properties_.apiVersion < VK_API_VERSION_1_2)
    return needs("Vulkan 1.2, which ", name_, " lacks");
  return {};
}

Result<uint32_t> Device::findQueueFamily() const {
  uint32_t count = 0;
  functions_.vkGetPhysicalDeviceQueueFamilyProperties(physical_, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  functions_.vkGetPhysicalDeviceQueueFamilyProperties(physical_, &count, families.data());
  for (uint32_t family = 0; family < count; ++family)
    if (families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)
      return family;
  return needs("a compute queue, which ", name_, " lacks");
}

Status Device::createDevice() {
  VkPhysicalDeviceVulkan12Properties limits12{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties limits11{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &limits12};
  VkPhysicalDeviceProperties2 limits{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                     .pNext = &limits11};
  functions_.vkGetPhysicalDeviceProperties2(physical_, &limits);
  limits12_ = limits12;
  largestBlockBytes_ = limits11.maxMemoryAllocationSize;
  nearestWidths_ = 16 * limits12.shaderRoundingModeRTEFloat16 +
                   32 * limits12.shaderRoundingModeRTEFloat32 +
                   64 * limits12.shaderRoundingModeRTEFloat64;

  VkPhysicalDeviceVulkan12Features has12{.sType =
                                             VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features has11{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &has12};
  VkPhysicalDeviceFeatures2 has{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                .pNext = &has11};
  functions_.vkGetPhysicalDeviceFeatures2(physical_, &has);

  for (auto [isThere, feature] :
       {std::pair(has.features.shaderInt64, "shaderInt64"),
        {has12.bufferDeviceAddress, "bufferDeviceAddress"},
        {limits12.shaderSignedZeroInfNanPreserveFloat32, "shaderSignedZeroInfNanPreserveFloat32"}})
    if (!isThere)
      return needs(feature, ", which ", name_, " lacks");

  if (has.features.shaderFloat64 && limits12.shaderSignedZeroInfNanPreserveFloat64)
    features_.insert(format::kVulkanFloat64);
  if (has12.storageBuffer8BitAccess)
    features_.insert(format::kVulkanStorage8);
  if (has11.storageBuffer16BitAccess)
    features_.insert(format::kVulkanStorage16);
  if ((limits11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) &&
      limits11.subgroupSize >= format::kVulkanSubgroupLanes)
    features_.insert(format::kVulkanShuffles);

  // Only these: some others, such as robust access, cost time.
  VkPhysicalDeviceVulkan12Features uses12{.sType = has12.sType,
                                          .storageBuffer8BitAccess = has12.storageBuffer8BitAccess,
                                          .bufferDeviceAddress = VK_TRUE};
  VkPhysicalDeviceVulkan11Features uses11{.sType = has11.sType,
                                          .pNext = &uses12,
                                          .storageBuffer16BitAccess =
                                              has11.storageBuffer16BitAccess};
  VkPhysicalDeviceFeatures uses{.shaderFloat64 = has.features.shaderFloat64,
                                .shaderInt64 = VK_TRUE};

  TEGULA_ASSIGN(queueFamily_, findQueueFamily());
  float priority = 1;
  VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                .queueFamilyIndex = queueFamily_,
                                .queueCount = 1,
                                .pQueuePriorities = &priority};
  VkDeviceCreateInfo request{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &uses11,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .pEnabledFeatures = &uses};
  if (matrices_.find(findFunction_, instance_, physical_)) {
    matrices_.enable(request, uses12);
    features_.insert(format::kVulkanMatrices);
  }
  return check(functions_.vkCreateDevice(physical_, &request, nullptr, &device_), "open");
}

Status Device::checkSuits(const format::VariantT &variant) const {
  std::string missing;
  auto lack = [&](const std::string &what) { missing += (missing.empty() ? "" : ", ") + what; };
  for (const std::string &feature : variant.features)
    if (!features_.contains(feature))
      lack(feature);

  uint32_t threads = 0;
  uint32_t sharedBytes = 0;
  for (const auto &kernel : variant.kernels) {
    threads = std::max(threads, kernel->workgroup_size);
    sharedBytes = std::max(sharedBytes, kernel->shared_bytes);
  }
  const VkPhysicalDeviceLimits &limits = properties_.limits;
  if (threads > std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]))
    lack(concat("a maxComputeWorkGroupInvocations of ", threads));
  if (sharedBytes > limits.maxComputeSharedMemorySize)
    lack(concat("a maxComputeSharedMemorySize of ", sharedBytes));
  return missing.empty() ? Status() : needs(missing, ", which ", name_, " lacks");
}

Status Device::check(VkResult result, std::string_view verb) const {
  if (result == VK_SUCCESS)
    return {};
  if (result == VK_ERROR_DEVICE_LOST)
    isLost_ = true;
  return resourceFailure("cannot ", verb, " ", name_, ": ", describe(result));
}

} // namespace tegula::runtime::vulkan
