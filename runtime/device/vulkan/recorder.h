// Turns commands into a Vulkan command buffer.
//
// Vulkan runs commands in any order and at once, unless a barrier is between them. One is put only
// where a command touches bytes that another has written since the last barrier, or writes what
// another has read.
#pragma once

#include "runtime/device/gpu.h"
#include "runtime/device/vulkan/blocks.h"

namespace tegula::runtime::vulkan {

/// The most that one `vkCmdUpdateBuffer` takes.
constexpr size_t kLargestUpdateBytes = size_t{64} << 10;

/// A recording writes its own arguments there when it starts, and after them the pattern of a fill.
constexpr size_t kArgumentBlockBytes =
    kMostRecordedArguments * sizeof(uint64_t) + kLargestUpdateBytes;

struct RecordingContext {
  const Device &device;
  const Blocks &blocks;
  /// Of `kArgumentBlockBytes`.
  const Block &arguments;
  VkDeviceAddress status;
  VkPipelineLayout layout;
  /// One for each kernel.
  std::span<const VkPipeline> pipelines;
};

void recordCommands(const RecordingContext &context, std::span<const GpuCommand> commands,
                    VkCommandBuffer buffer);

} // namespace tegula::runtime::vulkan
