#include "runtime/device/cpu_launcher.h"

#include "runtime/base/topology.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

/// All that a worker reads before it enters the kernel, in one cache line.
struct alignas(64) KernelCall {
  format::KernelFunction kernel;
  const uint64_t *words;
  const Memory *scratch;
  std::atomic<int32_t> failure = 0;

  static void run(void *context, size_t worker, int64_t firstTile, int64_t endTile) {
    auto &call = *static_cast<KernelCall *>(context);
    if (int32_t status = call.kernel(call.words, firstTile, endTile, call.scratch[worker].data()))
      call.failure.store(status, std::memory_order_relaxed);
  }
};

size_t threadCountFor(const CpuOptions &options) {
  if (options.threadCount != 0)
    return options.threadCount;
  if (!options.cpus.empty())
    return options.cpus.size();
  return std::min(usableCoreCount(allowedCpus()), ThreadPool::kMostWorkers);
}

} // namespace

Result<std::unique_ptr<CpuLauncher>> CpuLauncher::create(const CpuCode &code,
                                                         const CpuOptions &options) {
  TEGULA_ASSIGN(auto pool, ThreadPool::create(threadCountFor(options), options.cpus));
  return std::unique_ptr<CpuLauncher>(new CpuLauncher(code, std::move(pool)));
}

Status CpuLauncher::launch(const Launch &launch) {
  auto place = [&] { return "kernel " + code_.variant().kernels[launch.kernel]->name; };

  // A single tile stays on the calling thread. Of several, any worker may claim one.
  for (Memory &scratch : std::span(scratch_).first(launch.tileCount == 1 ? 1 : scratch_.size()))
    if (Status status = scratch.reserve(launch.scratchBytes); !status.ok())
      return status.at("the scratch of " + place());

  KernelCall call{code_.kernel(launch.kernel), launch.words.data(), scratch_.data()};
  pool_->run(launch.tileCount, KernelCall::run, &call);

  if (int32_t failure = call.failure.load(std::memory_order_relaxed))
    return internalError(place(), " failed with status ", failure);
  return {};
}

} // namespace tegula::runtime
