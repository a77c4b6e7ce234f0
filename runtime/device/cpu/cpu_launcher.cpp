#include "runtime/device/cpu/cpu_launcher.h"

#include "runtime/base/topology.h"
#include "runtime/vm/budget.h"

#include <algorithm>
#include <cstring>

namespace tegula::runtime {
namespace {

/// All that a worker reads before it enters the kernel, in one cache line.
struct alignas(64) KernelCall {
  const CpuCode &code;
  uint32_t kernel;
  std::span<const uint64_t> words;
  std::byte *const *scratch;
  Interruption &interruption;
  std::atomic<int32_t> failure = 0;

  static void run(void *context, size_t worker, int64_t firstTile, int64_t endTile) {
    auto &call = *static_cast<KernelCall *>(context);
    if (int32_t status = call.code.call(call.kernel, call.words, firstTile, endTile,
                                        call.scratch[worker], call.interruption))
      call.failure.store(status, std::memory_order_relaxed);
  }
};

/// Of a copy or a fill: some microseconds of work, against a quarter of one for the hand-off.
constexpr size_t kBytesInTile = size_t{128} << 10;

/// Shares `sizeBytes` out among the workers. `work` takes the offset and the size of a part.
template <typename Work>
void runInParts(ThreadPool &pool, size_t sizeBytes, Work work) {
  auto runTiles = [&](size_t firstTile, size_t endTile) {
    size_t offset = firstTile * kBytesInTile;
    work(offset, std::min(endTile * kBytesInTile, sizeBytes) - offset);
  };
  auto task = [](void *context, size_t /*worker*/, int64_t firstTile, int64_t endTile) {
    (*static_cast<decltype(runTiles) *>(context))(firstTile, endTile);
  };
  pool.run(static_cast<int64_t>((sizeBytes + kBytesInTile - 1) / kBytesInTile), task, &runTiles);
}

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
  size_t threadCount = std::min(threadCountFor(options), mostWorkersFor(code.variant()));
  TEGULA_ASSIGN(auto pool, ThreadPool::create(threadCount, options.cpus));
  return std::unique_ptr<CpuLauncher>(
      new CpuLauncher(code, std::move(pool), options.scratchLender));
}

Status CpuLauncher::launch(const Launch &launch) {
  auto place = [&] { return "kernel " + code_.variant().kernels[launch.kernel]->name; };

  // A single tile stays on the calling thread. Of several, any worker may claim one.
  for (size_t worker = 0; worker < (launch.tileCount == 1 ? 1 : scratch_.size()); ++worker) {
    if (Status status = ownScratch_[worker].reserve(launch.scratchBytes); !status.ok())
      return status.at("the scratch of " + place());

    // Workers read this, so it is written only when it changes.
    std::byte *scratch =
        lender_ ? lender_->lendScratch(launch.scratchBytes) : ownScratch_[worker].data();
    if (scratch_[worker] != scratch)
      scratch_[worker] = scratch;
  }

  static Interruption never;
  KernelCall call{code_, launch.kernel, launch.words, scratch_.data(),
                  launch.interruption ? *launch.interruption : never};
  pool_->run(launch.tileCount, KernelCall::run, &call, launch.interruption);

  if (int32_t failure = call.failure.load(std::memory_order_relaxed))
    return internalError(place(), " failed with status ", failure);
  return {};
}

Status CpuLauncher::copy(std::span<std::byte> to, Bytes from) {
  if (to.data() == from.data())
    return {};
  if (overlap(to, from)) {
    std::memmove(to.data(), from.data(), to.size());
    return {};
  }
  runInParts(*pool_, to.size(), [&](size_t offset, size_t sizeBytes) {
    std::memcpy(&to[offset], &from[offset], sizeBytes);
  });
  return {};
}

Status CpuLauncher::fill(std::span<std::byte> to, Bytes pattern) {
  runInParts(*pool_, to.size(), [&](size_t offset, size_t sizeBytes) {
    repeatInto(to.subspan(offset, sizeBytes), pattern);
  });
  return {};
}

} // namespace tegula::runtime
