#include "runtime/device/gpu_launcher.h"

#include "runtime/module/dispatches.h"

#include <bit>
#include <cstring>

namespace tegula::runtime {
namespace {

using Argument = GpuCommand::Argument;

/// A program whose commands never repeat must not fill the driver with recordings.
constexpr size_t kMostKeptArguments = 8 * kMostRecordedArguments;
constexpr size_t kMostRecordings = 4096;

/// A recording cannot be stopped, so this bounds how long a cancelled call goes on.
constexpr double kMostRecordedSeconds = 0.04;
/// A guess, for a GPU that is software.
constexpr double kEmulationSlowdown = 200;

Argument argumentOf(Bytes buffer, bool isWritten) {
  return {reinterpret_cast<uintptr_t>(buffer.data()), buffer.size(), isWritten};
}

/// A guess, from the rates of a small GPU. It depends on the launch alone, so calls that repeat are
/// cut into the same recordings.
double estimateSeconds(const format::KernelT &kernel, const Launch &launch) {
  constexpr double kOperationsPerSecond = 2e12;
  constexpr double kBytesPerSecond = 2e11;
  constexpr double kLaunchSeconds = 2e-6;
  return kLaunchSeconds +
         std::max(evaluateSum(kernel.operations, launch.arguments) / kOperationsPerSecond,
                  evaluateSum(kernel.bytes, launch.arguments) / kBytesPerSecond);
}

} // namespace

Status GpuLauncher::launch(const Launch &launch) {
  const format::KernelT &kernel = *code_.variant->kernels[launch.kernel];
  if (Status status = scratch_.reserve(launch.scratchBytes, this); !status.ok())
    return status.at("the scratch of kernel " + kernel.name);

  GpuCommand command{
      GpuCommand::Kind::Launch, launch.kernel, static_cast<uint64_t>(launch.tileCount), {}};
  command.arguments.reserve(launch.arguments.size() + 1);
  for (size_t argument = 0; argument < launch.arguments.size(); ++argument)
    command.arguments.push_back(
        {launch.arguments[argument], launch.sizes[argument], mayWrite(kernel, argument)});
  command.arguments.push_back(argumentOf(scratch_.bytes().first(launch.scratchBytes), true));
  TEGULA_TRY(add(std::move(command)));

  pendingSeconds_ +=
      estimateSeconds(kernel, launch) * (gpu().isEmulated() ? kEmulationSlowdown : 1);
  return pendingSeconds_ > kMostRecordedSeconds ? finish() : Status();
}

Status GpuLauncher::copy(std::span<std::byte> to, Bytes from) {
  if (to.empty() || to.data() == from.data())
    return {};
  auto copyOf = [](Bytes target, Bytes source) {
    return GpuCommand{
        GpuCommand::Kind::Copy, 0, 0, {argumentOf(target, true), argumentOf(source, false)}};
  };
  if (!overlap(to, from))
    return add(copyOf(to, from));

  TEGULA_TRY(scratch_.reserve(to.size(), this));
  Bytes between = scratch_.bytes().first(to.size());
  TEGULA_TRY(add(copyOf(between, from)));
  return add(copyOf(to, between));
}

Status GpuLauncher::fill(std::span<std::byte> to, Bytes pattern) {
  if (to.empty())
    return {};
  Argument value;
  std::memcpy(&value.value, pattern.data(), pattern.size());
  return add({GpuCommand::Kind::Fill, 0, pattern.size(), {argumentOf(to, true), value}});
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

Status GpuLauncher::finish() {
  Status status = runPending();
  return failure_.ok() ? status : std::exchange(failure_, {});
}

Result<std::byte *> GpuLauncher::allocate(size_t sizeBytes) {
  return gpu().allocate(sizeBytes);
}

/// What is noted down may still need the memory.
void GpuLauncher::release(std::byte *address, size_t sizeBytes) {
  failure_ = finish();
  gpu().release(address, sizeBytes);
}

Status GpuLauncher::add(GpuCommand command) {
  if (command.arguments.size() > kMostRecordedArguments)
    return resourceFailure("a launch on a GPU can have at most ", kMostRecordedArguments,
                           " operands");
  if (pendingArguments_ + command.arguments.size() > kMostRecordedArguments)
    TEGULA_TRY(finish());
  pendingArguments_ += command.arguments.size();
  pending_.push_back(std::move(command));
  return {};
}

Status GpuLauncher::runPending() {
  if (pending_.empty())
    return {};
  pendingSeconds_ = 0;
  uint64_t releaseCount = gpu().releaseCount();
  if (std::exchange(releaseCount_, releaseCount) != releaseCount ||
      recordedArguments_ > kMostKeptArguments || recordings_.size() > kMostRecordings) {
    recordings_.clear();
    recordedArguments_ = 0;
  }

  auto &[commands, recording] = *recordings_.try_emplace(std::exchange(pending_, {})).first;
  size_t argumentCount = std::exchange(pendingArguments_, 0);
  if (!recording) {
    recordedArguments_ += argumentCount;
    TEGULA_ASSIGN(recording, code_.kernels->record(commands));
  }
  return recording->run();
}

} // namespace tegula::runtime
