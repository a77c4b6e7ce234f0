#include "runtime/device/vulkan/recorder.h"

#include "format/gpu_abi.h"

namespace tegula::runtime::vulkan {
namespace {

using Argument = GpuCommand::Argument;

constexpr size_t kPatternOffset = kWordBlockBytes - kLargestUpdateBytes;
/// The first words of a launch are a `VkDispatchIndirectCommand`.
constexpr size_t kDispatchWords = 2;
/// So many commands fill any GPU, and comparing with more would only take time.
constexpr size_t kMostUnorderedArguments = 1024;

bool touchesMemory(const Argument &argument) {
  return argument.isBuffer() && argument.sizeBytes != 0;
}

bool conflict(const Argument &one, const Argument &other) {
  return (one.isWritten || other.isWritten) && one.value < other.value + other.sizeBytes &&
         other.value < one.value + one.sizeBytes;
}

/// `unordered` has the buffers of the commands since the last barrier.
bool needsBarrier(const GpuCommand &command, std::span<const Argument> unordered) {
  auto conflicts = [&](const Argument &argument) {
    return touchesMemory(argument) && std::ranges::any_of(unordered, [&](const Argument &old) {
             return conflict(argument, old);
           });
  };
  return command.firstTile == 0 && (unordered.size() > kMostUnorderedArguments ||
                                    std::ranges::any_of(command.arguments, conflicts));
}

bool haveTilesChanged(std::span<const GpuCommand> commands, std::span<const Step> earlier) {
  for (size_t number = 0; number < earlier.size(); ++number)
    if (commands[number].kind == GpuCommand::Kind::Launch &&
        commands[number].count != earlier[number].tileCount)
      return true;
  return false;
}

Step launchStep(const GpuCommand &command, const Blocks &blocks, bool isIndirect,
                std::vector<uint64_t> &words) {
  Step step{.kind = isIndirect ? Step::Kind::IndirectLaunch : Step::Kind::Launch,
            .kernel = command.kernel,
            .firstWord = words.size(),
            .tileCount = isIndirect ? 0 : command.count,
            .firstTile = command.firstTile,
            .to = blocks.find(command.arguments.back().value)};
  words.insert(words.end(), {command.count | uint64_t{1} << 32, 1});
  for (const Argument &argument : command.arguments)
    words.push_back(argument.isBuffer() ? blocks.find(argument.value).address : argument.value);
  return step;
}

Step transferStep(const GpuCommand &command, const Blocks &blocks, std::vector<uint64_t> &words) {
  Step step{.firstWord = words.size(),
            .to = blocks.find(command.arguments[0].value),
            .sizeBytes = command.arguments[0].sizeBytes};
  if (command.kind == GpuCommand::Kind::Copy) {
    step.kind = Step::Kind::Copy;
    step.from = blocks.find(command.arguments[1].value);
  } else if (step.sizeBytes <= sizeof(uint64_t)) {
    step.kind = Step::Kind::CopyOfWord;
    words.push_back(command.repeatedPattern());
  } else {
    step.kind = Step::Kind::Fill;
    step.pattern = command.repeatedPattern();
  }
  return step;
}

class Recorder {
public:
  Recorder(const RecordingContext &context, VkCommandBuffer buffer)
      : context_(context), functions_(context.functions), buffer_(buffer) {}

  void run(const Script &script) {
    if (!script.words.empty()) {
      copy(context_.deviceWords, context_.hostWords, script.words.size() * sizeof(uint64_t));
      barrier();
    }
    for (const Step &step : script.steps) {
      if (step.followsBarrier)
        barrier();
      if (step.kind == Step::Kind::Copy)
        copy(step.to, step.from, step.sizeBytes);
      else if (step.kind == Step::Kind::CopyOfWord)
        copy(step.to, placeOfWord(step.firstWord), step.sizeBytes);
      else if (step.kind == Step::Kind::Fill)
        fill(step);
      else
        launch(step);
    }
  }

private:
  [[nodiscard]] Place placeOfWord(size_t number) const {
    return context_.deviceWords.after(number * sizeof(uint64_t));
  }

  void barrier() { context_.submitter.barrier(buffer_); }

  void launch(const Step &step) {
    functions_.vkCmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE,
                                 context_.pipelines.of(step.kernel));
    format::VulkanLaunch launch{placeOfWord(step.firstWord + kDispatchWords).address,
                                step.firstTile, step.to.address, context_.status};
    functions_.vkCmdPushConstants(buffer_, context_.pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT,
                                  0, sizeof(launch), &launch);
    Place counts = placeOfWord(step.firstWord);
    if (step.kind == Step::Kind::IndirectLaunch)
      functions_.vkCmdDispatchIndirect(buffer_, counts.buffer, counts.offset);
    else
      functions_.vkCmdDispatch(buffer_, step.tileCount, 1, 1);
  }

  void copy(Place to, Place from, uint64_t sizeBytes) {
    VkBufferCopy region{from.offset, to.offset, sizeBytes};
    functions_.vkCmdCopyBuffer(buffer_, from.buffer, to.buffer, 1, &region);
  }

  /// Vulkan fills only with a pattern of 4 bytes, aligned. Any other fill is copies of a stretch of
  /// the pattern.
  void fill(const Step &step) {
    const Place &to = step.to;
    bool isAligned = (to.offset | step.sizeBytes) % 4 == 0;
    if (isAligned && step.pattern >> 32 == (step.pattern & UINT32_MAX)) {
      functions_.vkCmdFillBuffer(buffer_, to.buffer, to.offset, step.sizeBytes, step.pattern >> 32);
      return;
    }
    std::vector<uint64_t> stretch(std::min(step.sizeBytes / 8 + 1, kLargestUpdateBytes / 8),
                                  step.pattern);
    if (isAligned && step.sizeBytes <= kLargestUpdateBytes) {
      functions_.vkCmdUpdateBuffer(buffer_, to.buffer, to.offset, step.sizeBytes, stretch.data());
      return;
    }

    uint64_t stretchBytes = stretch.size() * 8;
    VkBuffer source = context_.deviceWords.buffer;
    functions_.vkCmdUpdateBuffer(buffer_, source, kPatternOffset, stretchBytes, stretch.data());
    barrier();
    std::vector<VkBufferCopy> regions;
    for (uint64_t done = 0; done < step.sizeBytes; done += stretchBytes)
      regions.push_back(
          {kPatternOffset, to.offset + done, std::min(stretchBytes, step.sizeBytes - done)});
    functions_.vkCmdCopyBuffer(buffer_, source, to.buffer, regions.size(), regions.data());
    barrier();
  }

  const RecordingContext &context_;
  const Functions &functions_;
  VkCommandBuffer buffer_;
};

} // namespace

Script Script::write(std::span<const GpuCommand> commands, const Blocks &blocks,
                     std::span<const Step> earlier) {
  bool isIndirect = haveTilesChanged(commands, earlier);
  Script script;
  script.steps.reserve(commands.size());
  std::vector<Argument> unordered;
  for (const GpuCommand &command : commands) {
    Step step = command.kind == GpuCommand::Kind::Launch
                    ? launchStep(command, blocks, isIndirect, script.words)
                    : transferStep(command, blocks, script.words);
    step.followsBarrier = (!earlier.empty() && earlier[script.steps.size()].followsBarrier) ||
                          needsBarrier(command, unordered);
    if (step.followsBarrier)
      unordered.clear();
    std::ranges::copy_if(command.arguments, std::back_inserter(unordered), touchesMemory);
    script.steps.push_back(step);
  }
  return script;
}

void recordScript(const RecordingContext &context, const Script &script, VkCommandBuffer buffer) {
  Recorder(context, buffer).run(script);
}

} // namespace tegula::runtime::vulkan
