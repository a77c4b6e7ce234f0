// Turns commands into a Vulkan command buffer that can run again with other arguments.
//
// A *script* divides them into *steps*, which the command buffer fixes, and *words*, which it
// copies from the host's memory each time it runs. The words have the arguments and tiles of
// launches, and the values of small fills. So while the steps stay the same, nothing is recorded
// again.
//
// Vulkan runs commands in any order and at once, unless a barrier is between them. One is put only
// where a command touches bytes that another has written since the last barrier, or writes what
// another has read.
#pragma once

#include "runtime/device/gpu_queue.h"
#include "runtime/device/vulkan/blocks.h"
#include "runtime/device/vulkan/pipelines.h"
#include "runtime/device/vulkan/submitter.h"

namespace tegula::runtime::vulkan {

/// The most that one `vkCmdUpdateBuffer` takes.
constexpr size_t kLargestUpdateBytes = size_t{64} << 10;

/// A command has at least one argument, and at most two more words. After the words of a recording
/// comes the pattern of a fill.
constexpr size_t kWordBlockBytes =
    3 * kMostRecordedArguments * sizeof(uint64_t) + kLargestUpdateBytes;

struct Step {
  enum class Kind : uint8_t { Launch, IndirectLaunch, Copy, CopyOfWord, Fill };

  Kind kind = Kind::Launch;
  bool followsBarrier = false;
  uint32_t kernel = 0;
  size_t firstWord = 0;
  /// Of a launch. An indirect one has no count of its own.
  uint64_t tileCount = 0;
  uint64_t firstTile = 0;
  /// Of a launch, `to` is its scratch.
  Place to = {};
  Place from = {};
  uint64_t sizeBytes = 0;
  uint64_t pattern = 0;

  bool operator==(const Step &) const = default;
};

struct Script {
  /// `earlier` is empty, or was written for the same kinds and kernels. Its barriers are kept, and
  /// launches are indirect once any has changed its tiles, so that the steps soon stop changing.
  static Script write(std::span<const GpuCommand> commands, const Blocks &blocks,
                      std::span<const Step> earlier);

  std::vector<Step> steps;
  std::vector<uint64_t> words;
};

struct RecordingContext {
  const Functions &functions;
  const Submitter &submitter;
  const Pipelines &pipelines;
  /// Where the host puts the words, and where kernels read them, in a block of `kWordBlockBytes`.
  Place hostWords;
  Place deviceWords;
  VkDeviceAddress status;
};

void recordScript(const RecordingContext &context, const Script &script, VkCommandBuffer buffer);

} // namespace tegula::runtime::vulkan
