#include "runtime/device/vulkan/recorder.h"

#include "format/gpu_abi.h"

namespace tegula::runtime::vulkan {
namespace {

using Argument = GpuCommand::Argument;

constexpr size_t kPatternOffset = kArgumentBlockBytes - kLargestUpdateBytes;
/// So many commands fill any GPU, and comparing with more would only take time.
constexpr size_t kMostUnorderedArguments = 1024;

bool conflict(const Argument &one, const Argument &other) {
  return (one.isWritten || other.isWritten) && one.value < other.value + other.sizeBytes &&
         other.value < one.value + one.sizeBytes;
}

class Recorder {
public:
  Recorder(const RecordingContext &context, VkCommandBuffer buffer)
      : context_(context), functions_(context.device.functions()), buffer_(buffer) {}

  void run(std::span<const GpuCommand> commands) {
    writeArguments(commands);
    for (const GpuCommand &command : commands) {
      orderAfterConflicts(command);
      if (command.kind == GpuCommand::Kind::Launch)
        launch(command);
      else if (command.kind == GpuCommand::Kind::Fill)
        fill(command);
      else
        copy(command);
    }
  }

private:
  [[nodiscard]] Place placeOf(const Argument &argument) const {
    return context_.blocks.find(argument.value);
  }

  void writeArguments(std::span<const GpuCommand> commands) {
    std::vector<uint64_t> arguments;
    for (const GpuCommand &command : commands)
      if (command.kind == GpuCommand::Kind::Launch)
        for (const Argument &argument : command.arguments)
          arguments.push_back(argument.isBuffer() ? placeOf(argument).address : argument.value);

    Bytes bytes = std::as_bytes(std::span(arguments));
    for (size_t offset = 0; offset < bytes.size(); offset += kLargestUpdateBytes)
      functions_.vkCmdUpdateBuffer(buffer_, context_.arguments.buffer(), offset,
                                   std::min(kLargestUpdateBytes, bytes.size() - offset),
                                   &bytes[offset]);
    if (!arguments.empty())
      barrier();
  }

  void barrier() {
    context_.device.barrier(buffer_);
    unordered_.clear();
  }

  void orderAfterConflicts(const GpuCommand &command) {
    auto touchesMemory = [](const Argument &argument) {
      return argument.isBuffer() && argument.sizeBytes != 0;
    };
    auto conflicts = [&](const Argument &argument) {
      return touchesMemory(argument) && std::ranges::any_of(unordered_, [&](const Argument &old) {
               return conflict(argument, old);
             });
    };
    if (unordered_.size() > kMostUnorderedArguments ||
        std::ranges::any_of(command.arguments, conflicts))
      barrier();
    std::ranges::copy_if(command.arguments, std::back_inserter(unordered_), touchesMemory);
  }

  void launch(const GpuCommand &command) {
    functions_.vkCmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE,
                                 context_.pipelines[command.kernel]);
    format::VulkanLaunch launch{context_.arguments.address() + argumentCount_ * sizeof(uint64_t), 0,
                                placeOf(command.arguments.back()).address, context_.status};
    argumentCount_ += command.arguments.size();

    uint64_t mostTiles = context_.device.properties().limits.maxComputeWorkGroupCount[0];
    for (; launch.firstTile < command.count; launch.firstTile += mostTiles) {
      functions_.vkCmdPushConstants(buffer_, context_.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                    sizeof(launch), &launch);
      functions_.vkCmdDispatch(buffer_, std::min(mostTiles, command.count - launch.firstTile), 1,
                               1);
    }
  }

  void copy(const GpuCommand &command) {
    Place to = placeOf(command.arguments[0]);
    Place from = placeOf(command.arguments[1]);
    VkBufferCopy region{from.offset, to.offset, command.arguments[0].sizeBytes};
    functions_.vkCmdCopyBuffer(buffer_, from.buffer, to.buffer, 1, &region);
  }

  /// Vulkan fills only with a pattern of 4 bytes, aligned. Any other fill is copies of a stretch of
  /// the pattern.
  void fill(const GpuCommand &command) {
    Place to = placeOf(command.arguments[0]);
    uint64_t sizeBytes = command.arguments[0].sizeBytes;
    std::vector<uint32_t> stretch(std::min(sizeBytes / 4 + 2, kLargestUpdateBytes / 4) &
                                  ~size_t{1});
    repeatInto(std::as_writable_bytes(std::span(stretch)),
               std::as_bytes(std::span(&command.arguments[1].value, 1)).first(command.count));

    bool isAligned = (to.offset | sizeBytes) % 4 == 0;
    if (isAligned && stretch[0] == stretch[1]) {
      functions_.vkCmdFillBuffer(buffer_, to.buffer, to.offset, sizeBytes, stretch[0]);
      return;
    }
    if (isAligned && sizeBytes <= kLargestUpdateBytes) {
      functions_.vkCmdUpdateBuffer(buffer_, to.buffer, to.offset, sizeBytes, stretch.data());
      return;
    }

    uint64_t stretchBytes = stretch.size() * 4;
    functions_.vkCmdUpdateBuffer(buffer_, context_.arguments.buffer(), kPatternOffset, stretchBytes,
                                 stretch.data());
    barrier();
    std::vector<VkBufferCopy> regions;
    for (uint64_t done = 0; done < sizeBytes; done += stretchBytes)
      regions.push_back(
          {kPatternOffset, to.offset + done, std::min(stretchBytes, sizeBytes - done)});
    functions_.vkCmdCopyBuffer(buffer_, context_.arguments.buffer(), to.buffer, regions.size(),
                               regions.data());
    barrier();
  }

  const RecordingContext &context_;
  const Functions &functions_;
  VkCommandBuffer buffer_;
  size_t argumentCount_ = 0;
  /// The buffers of the commands since the last barrier.
  std::vector<Argument> unordered_;
};

} // namespace

void recordCommands(const RecordingContext &context, std::span<const GpuCommand> commands,
                    VkCommandBuffer buffer) {
  Recorder(context, buffer).run(commands);
}

} // namespace tegula::runtime::vulkan
