#include "runtime/device/gpu_launcher.h"

#include "runtime/module/dispatches.h"

#include <bit>
#include <chrono>
#include <cstring>

namespace tegula::runtime {
namespace {

using Argument = GpuCommand::Argument;
using Kind = GpuCommand::Kind;

/// A program whose sequences never repeat must not fill the driver with recordings.
constexpr size_t kMostKeptArguments = 8 * kMostRecordedArguments;
constexpr size_t kMostRecordings = 4096;

/// An empty buffer has no address, so that it never changes a recording.
Argument argumentOf(Bytes buffer, bool isWritten) {
  return {buffer.empty() ? 0 : reinterpret_cast<uintptr_t>(buffer.data()), buffer.size(),
          isWritten};
}

uint32_t codeOf(const GpuCommand &command) {
  return command.kernel << 2 | static_cast<uint32_t>(command.kind);
}

} // namespace

/// A recording must not be destroyed while it runs.
GpuLauncher::~GpuLauncher() {
  (void)finish();
}

Status GpuLauncher::launch(const Launch &launch) {
  const format::KernelT &kernel = *code_.variant->kernels[launch.kernel];
  if (Status status = reserveScratch(launch); !status.ok())
    return status.at("the scratch of kernel " + kernel.name);

  double operations = evaluateSum(kernel.operations, launch.arguments);
  double bytes = evaluateSum(kernel.bytes, launch.arguments);
  auto tileCount = static_cast<uint64_t>(launch.tileCount);
  for (uint64_t first = 0; first < tileCount;) {
    if (first > 0 && launch.interruption)
      TEGULA_TRY(launch.interruption->check());
    double seconds = pacer_.estimateSeconds(operations, bytes);
    uint64_t count = std::min(pacer_.tilesInPart(tileCount, seconds), tileCount - first);

    GpuCommand command{Kind::Launch, launch.kernel, count, {}, first};
    command.arguments.reserve(launch.arguments.size() + 1);
    for (size_t argument = 0; argument < launch.arguments.size(); ++argument)
      command.arguments.push_back(
          {launch.arguments[argument], launch.sizes[argument], mayWrite(kernel, argument)});
    command.arguments.push_back(argumentOf(scratch_.bytes().first(launch.scratchBytes), true));

    double share = static_cast<double>(count) / static_cast<double>(tileCount);
    TEGULA_TRY(add(std::move(command), seconds * share));
    first += count;
  }
  return {};
}

/// A kernel that needs more a second time has a size that creeps up, as a sequence's does. Freeing
/// memory waits for the whole GPU, so it then gets room to grow.
Status GpuLauncher::reserveScratch(const Launch &launch) {
  if (launch.scratchBytes <= scratch_.size())
    return {};
  bool isCreeping = std::exchange(scratchKernel_, launch.kernel) == launch.kernel;
  uint64_t roomyBytes = launch.scratchBytes + launch.scratchBytes / 2;
  if (isCreeping && !isFrugal_ && scratch_.reserve(roomyBytes, this).ok())
    return {};
  return scratch_.reserve(launch.scratchBytes, this);
}

Status GpuLauncher::copy(std::span<std::byte> to, Bytes from) {
  if (to.empty() || to.data() == from.data())
    return {};
  auto addCopy = [&](Bytes target, Bytes source) {
    return add({Kind::Copy, 0, 0, {argumentOf(target, true), argumentOf(source, false)}},
               pacer_.estimateSeconds(0, 2 * static_cast<double>(to.size())));
  };
  if (!overlap(to, from))
    return addCopy(to, from);

  TEGULA_TRY(scratch_.reserve(to.size(), this));
  Bytes between = scratch_.bytes().first(to.size());
  TEGULA_TRY(addCopy(between, from));
  return addCopy(to, between);
}

Status GpuLauncher::fill(std::span<std::byte> to, Bytes pattern) {
  if (to.empty())
    return {};
  Argument value;
  std::memcpy(&value.value, pattern.data(), pattern.size());
  return add({Kind::Fill, 0, pattern.size(), {argumentOf(to, true), value}},
             pacer_.estimateSeconds(0, static_cast<double>(to.size())));
}

Status GpuLauncher::read(std::span<std::byte> host, Bytes from) {
  for (auto [buffer, original] : originals_)
    if (overlap(from, buffer))
      return Launcher::read(host, original.subspan(from.data() - buffer.data(), from.size()));
  TEGULA_TRY(finish());
  return gpu().download(host, from);
}

Status GpuLauncher::write(std::span<std::byte> to, Bytes host) {
  if (host.size() <= sizeof(uint64_t) && std::has_single_bit(host.size()))
    return fill(to, host);
  TEGULA_TRY(finish());
  return gpu().upload(to, host);
}

Status GpuLauncher::startWrite(std::span<std::byte> to, Bytes host) {
  TEGULA_TRY(prepareQueue());
  isRunning_ = true;
  return submissions_->queue->startUpload(to, host);
}

Status GpuLauncher::timeWait(auto wait) {
  TEGULA_TRY(gpu().checkProcess());
  Status guarded = guard(Wait::Kernels);
  auto start = std::chrono::steady_clock::now();
  TEGULA_TRY(wait());
  pacer_.noteWait(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return guarded;
}

Status GpuLauncher::finish() {
  Status started = startPending();
  Status done = std::exchange(isRunning_, false)
                    ? timeWait([&] { return submissions_->queue->awaitAll(); })
                    : guard(Wait::Kernels);
  slot_ = 0;

  TEGULA_TRY(std::exchange(failure_, {}));
  return started.ok() ? done : started;
}

Result<std::byte *> GpuLauncher::allocate(size_t sizeBytes) {
  TEGULA_TRY(guard(Wait::WholeGpu));
  return gpu().allocate(sizeBytes);
}

/// What is noted down may still need the memory.
void GpuLauncher::release(std::byte *address, size_t sizeBytes) {
  failure_ = finish();
  if (Status guarded = guard(Wait::WholeGpu); failure_.ok())
    failure_ = guarded;
  gpu().release(address, sizeBytes);
}

Status GpuLauncher::add(GpuCommand command, double seconds) {
  if (command.arguments.size() > kMostRecordedArguments)
    return resourceFailure("a launch on a GPU can have at most ", kMostRecordedArguments,
                           " operands");
  if (pendingArguments_ + command.arguments.size() > kMostRecordedArguments)
    TEGULA_TRY(endPiece());
  pendingArguments_ += command.arguments.size();
  pendingCodes_.push_back(codeOf(command));
  pending_.push_back(std::move(command));
  return pacer_.add(pendingCodes_.back(), seconds) ? endPiece() : Status();
}

/// The GPU has this piece to go on with while the host waits for the one before.
Status GpuLauncher::endPiece() {
  Status status = startPending();
  if (status.ok())
    status = timeWait([&] { return submissions_->queue->awaitAllBut(slot_); });
  slot_ = (slot_ + 1) % GpuQueue::kSlots;

  // After a failure, nothing is known of the slots.
  if (!status.ok())
    failure_ = finish();
  return status;
}

Status GpuLauncher::prepareQueue() {
  TEGULA_TRY(gpu().checkProcess());
  if (!submissions_) {
    TEGULA_ASSIGN(std::unique_ptr<GpuQueue> queue, code_.kernels->makeQueue());
    submissions_ = ownInThisProcess(std::make_unique<Submissions>(Submissions{std::move(queue)}));
  }
  return {};
}

Status GpuLauncher::startPending() {
  if (pending_.empty())
    return {};
  std::vector<GpuCommand> commands = std::exchange(pending_, {});
  std::vector<uint32_t> key = std::exchange(pendingCodes_, {});
  size_t argumentCount = std::exchange(pendingArguments_, 0);
  key.push_back(slot_);
  pacer_.endPiece();

  TEGULA_TRY(prepareQueue());
  auto &[queue, recordings, recordedArguments] = *submissions_;
  if (recordedArguments > kMostKeptArguments || recordings.size() > kMostRecordings) {
    TEGULA_TRY(guard(Wait::WholeGpu));
    TEGULA_TRY(queue->awaitAll());
    recordings.clear();
    recordedArguments = 0;
  }

  std::unique_ptr<GpuRecording> &recording = recordings[std::move(key)];
  if (!recording) {
    recordedArguments += argumentCount;
    recording = queue->makeRecording(slot_);
  }
  isRunning_ = true;
  return recording->start(commands);
}

} // namespace tegula::runtime
