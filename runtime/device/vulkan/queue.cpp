#include "runtime/device/vulkan/queue.h"

#include "format/gpu_abi.h"

#include <bit>
#include <cstring>

namespace tegula::runtime::vulkan {
namespace {

constexpr std::string_view kPrepare = "prepare work for";

/// Enough for about a thousand launches.
constexpr size_t kFewestSlotBytes = size_t{64} << 10;

struct Slot {
  std::unique_ptr<Block> words;
  size_t sizeBytes = 0;
  Submitter::Ticket ticket = 0;
};

class Recording final : public GpuRecording {
public:
  Recording(Shared &shared, const Pipelines &pipelines, Slot &slot, VkDeviceAddress status)
      : shared_(shared), pipelines_(pipelines), slot_(slot), status_(status) {}
  Recording(const Recording &) = delete;
  Recording &operator=(const Recording &) = delete;

  ~Recording() override {
    std::scoped_lock lock(shared_.mutex);
    shared_.submitter.discard(buffer_);
  }

  Status start(std::span<const GpuCommand> commands) override {
    std::scoped_lock lock(shared_.mutex);
    updateScript(commands);
    TEGULA_TRY(fillSlot());
    if (!buffer_ || hostWords_ != slot_.words->at(0))
      TEGULA_TRY(record());
    TEGULA_TRY(shared_.staging.flush());
    TEGULA_ASSIGN(slot_.ticket, shared_.submitter.submit(buffer_));
    return {};
  }

private:
  void updateScript(std::span<const GpuCommand> commands) {
    uint64_t releaseCount = shared_.blocks.releaseCount();
    if (std::exchange(releaseCount_, releaseCount) == releaseCount &&
        std::ranges::equal(commands, commands_))
      return;
    commands_.assign(commands.begin(), commands.end());

    Script script = Script::write(commands, shared_.blocks, script_.steps);
    if (script.steps != script_.steps || script.words.size() != script_.words.size())
      shared_.submitter.discard(std::exchange(buffer_, VK_NULL_HANDLE));
    script_ = std::move(script);
  }

  Status fillSlot() {
    Bytes words = std::as_bytes(std::span(script_.words));
    if (!slot_.words || slot_.sizeBytes < words.size()) {
      size_t sizeBytes = std::max(std::bit_ceil(words.size()), kFewestSlotBytes);
      auto block = std::make_unique<Block>(shared_.device);
      TEGULA_TRY(shared_.device.check(block->allocate(sizeBytes, /*isMapped=*/true), kPrepare));
      slot_.words = std::move(block);
      slot_.sizeBytes = sizeBytes;
    }
    std::ranges::copy(words, slot_.words->mapped());
    return {};
  }

  Status record() {
    shared_.submitter.discard(std::exchange(buffer_, VK_NULL_HANDLE));
    hostWords_ = slot_.words->at(0);
    RecordingContext context{shared_.device.functions(),
                             shared_.submitter,
                             pipelines_,
                             hostWords_,
                             shared_.words.at(0),
                             status_};
    auto body = [&](VkCommandBuffer buffer) { recordScript(context, script_, buffer); };
    TEGULA_ASSIGN(buffer_, shared_.submitter.record(body));
    return {};
  }

  Shared &shared_;
  const Pipelines &pipelines_;
  Slot &slot_;
  VkDeviceAddress status_;

  /// What the script was written from.
  std::vector<GpuCommand> commands_;
  uint64_t releaseCount_ = 0;
  Script script_;

  /// Null, or of the script's steps and of words that lie at `hostWords_`.
  VkCommandBuffer buffer_ = VK_NULL_HANDLE;
  Place hostWords_;
};

class Queue final : public GpuQueue {
public:
  Queue(Shared &shared, const Pipelines &pipelines)
      : shared_(shared), pipelines_(pipelines), status_(shared.device) {}

  Status open() {
    TEGULA_TRY(
        shared_.device.check(status_.allocate(sizeof(uint32_t), /*isMapped=*/true), kPrepare));
    std::memset(status_.mapped(), 0, sizeof(uint32_t));
    return {};
  }

  std::unique_ptr<GpuRecording> makeRecording(unsigned slot) override {
    return std::make_unique<Recording>(shared_, pipelines_, slots_[slot], status_.at(0).address);
  }

  Status startUpload(std::span<std::byte> to, Bytes host) override {
    std::scoped_lock lock(shared_.mutex);
    return shared_.staging.addUpload(shared_.blocks.find(to.data()), host);
  }

  Status awaitAllBut(unsigned slot) override {
    std::scoped_lock lock(shared_.mutex);
    return shared_.submitter.await(slots_[1 - slot].ticket);
  }

  Status awaitAll() override {
    std::scoped_lock lock(shared_.mutex);
    Status drained = shared_.staging.drain();
    TEGULA_TRY(shared_.submitter.await(std::max(slots_[0].ticket, slots_[1].ticket)));
    TEGULA_TRY(drained);
    return takeStatus();
  }

private:
  Status takeStatus() {
    uint32_t status = 0;
    std::memcpy(&status, status_.mapped(), sizeof(status));
    std::memset(status_.mapped(), 0, sizeof(status));
    if (status == format::kLoopsWereEnded)
      return resourceFailure(shared_.device.name(), " (", shared_.device.properties().deviceName,
                             ") ended a kernel's loops early: ",
                             "the kernel needs more rounds than this device's loop limit");
    return status == 0 ? Status() : internalError("a kernel failed with status ", status);
  }

  Shared &shared_;
  const Pipelines &pipelines_;
  /// Where this queue's kernels store a failure.
  Block status_;
  std::array<Slot, kSlots> slots_;
};

} // namespace

Result<std::unique_ptr<GpuQueue>> makeQueue(Shared &shared, const Pipelines &pipelines) {
  auto queue = std::make_unique<Queue>(shared, pipelines);
  TEGULA_TRY(queue->open());
  return std::unique_ptr<GpuQueue>(std::move(queue));
}

} // namespace tegula::runtime::vulkan
