// How the runtime launches a kernel on a GPU.
//
// A tile is a workgroup, of as many threads as the kernel's entry in the module says. The arguments
// of a launch are those of kernel_abi.h, with the device's addresses. Scratch is for the whole
// launch, not for one worker. Since version 2, kernels count on every buffer and the scratch
// starting at a multiple of `kGpuBufferAlignment`, and a load may take all of the last such stretch
// of a buffer. Launches seem to run one after another, and denormals may be flushed.
//
// For CUDA, a kernel is a PTX module that ends in a zero byte. Its entry has the kernel's name, and
// takes each argument as a 64-bit parameter, and then the address of the scratch. Its tile is
// `%ctaid.x`. If it shares more than `kCudaStaticSharedBytes`, all of that is dynamic shared
// memory.
//
// For Vulkan, a kernel is a SPIR-V 1.5 module. It has no descriptors: `VulkanLaunch` is its push
// constants, and it reaches all memory by address. So no limit on a binding limits a tensor.
#pragma once

#include <cstdint>
#include <string_view>

namespace tegula::format {

/// As a variant names them.
constexpr std::string_view kCudaArchitecture = "cuda";
constexpr std::string_view kVulkanArchitecture = "vulkan";

/// The bytes of a thread's widest access.
constexpr uint32_t kGpuBufferAlignment = 16;

/// The most shared memory that PTX can declare. Since version 2, a kernel may ask for more.
constexpr uint32_t kCudaStaticSharedBytes = 48 * 1024;

inline uint32_t dynamicSharedBytes(uint32_t sharedBytes) {
  return sharedBytes > kCudaStaticSharedBytes ? sharedBytes : 0;
}

constexpr const char *kVulkanEntryName = "main";

struct VulkanLaunch {
  /// The address of the arguments.
  uint64_t arguments;
  /// The tile of workgroup 0. A large launch takes several dispatches.
  uint64_t firstTile;
  uint64_t scratch;
  /// The address of a 32-bit integer that is zero unless a kernel has stored a failure there.
  uint64_t status;
};

/// The failure of a kernel whose loops the device ended early.
constexpr uint32_t kLoopsWereEnded = 1;

// The features that a Vulkan variant may list. That of a CUDA variant is "sm_" and a version.
constexpr std::string_view kVulkanFloat64 = "shaderFloat64";
constexpr std::string_view kVulkanStorage8 = "storageBuffer8BitAccess";
constexpr std::string_view kVulkanStorage16 = "storageBuffer16BitAccess";
/// Shuffles, in subgroups of `kVulkanSubgroupLanes` or more.
constexpr std::string_view kVulkanShuffles = "subgroupShuffle";
constexpr uint32_t kVulkanSubgroupLanes = 8;

inline bool isGpuArchitecture(std::string_view architecture) {
  return architecture == kCudaArchitecture || architecture == kVulkanArchitecture;
}

} // namespace tegula::format
