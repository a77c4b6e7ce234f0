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
  uint32_t grain;
  std::span<const uint64_t> arguments;
  std::byte *const *scratch;
  Interruption &interruption;
  std::atomic<int32_t> &failure;
  int64_t tileCount;

  void operator()(size_t worker, int64_t firstGrain, int64_t endGrain) const {
    int64_t firstTile = firstGrain * grain;
    int64_t endTile = std::min<uint64_t>(static_cast<uint64_t>(endGrain) * grain, tileCount);
    if (int32_t status =
            code.call(kernel, arguments, firstTile, endTile, scratch[worker], interruption))
      failure.store(status, std::memory_order_relaxed);
  }
};

/// With this many, a worker that has one more than the others holds up little.
constexpr int64_t kGrainsForEachWorker = 6;

/// Of a copy or a fill: some microseconds of work, against a quarter of one for the hand-off.
constexpr size_t kBytesInTile = size_t{128} << 10;

/// Shares `sizeBytes` out among the workers. `work` takes the offset and the size of a part.
void runInParts(Team &team, size_t sizeBytes, auto work) {
  auto tileCount = static_cast<int64_t>((sizeBytes + kBytesInTile - 1) / kBytesInTile);
  team.run(tileCount, [&](size_t /*worker*/, size_t firstTile, size_t endTile) {
    size_t offset = firstTile * kBytesInTile;
    work(offset, std::min(endTile * kBytesInTile, sizeBytes) - offset);
  });
}

size_t threadCountFor(const CpuOptions &options) {
  if (options.threadCount != 0)
    return options.threadCount;
  if (!options.cpus.empty())
    return options.cpus.size();
  return std::min(usableCoreCount(allowedCpus()), kMostWorkers);
}

} // namespace

Result<std::unique_ptr<CpuLauncher>> CpuLauncher::create(const CpuCode &code,
                                                         const CpuOptions &options) {
  size_t threadCount = std::min(threadCountFor(options), mostWorkersFor(code.variant()));
  TEGULA_ASSIGN(Team team, Team::create(threadCount, options.cpus));
  return std::unique_ptr<CpuLauncher>(
      new CpuLauncher(code, std::move(team), options.scratchLender));
}

Status CpuLauncher::prepareScratch(const Launch &launch) {
  // A single tile stays on the calling thread. Of several, any worker may claim one.
  bool isShared = launch.tileCount > 1;
  uint64_t commonBytes = std::exchange(commonScratchBytes_, 0);
  for (size_t worker = 0; worker < (isShared ? scratch_.size() : 1); ++worker) {
    TEGULA_TRY(ownScratch_[worker].reserve(launch.scratchBytes));

    // Workers read this, so it is written only when it changes.
    std::byte *scratch =
        lender_ ? lender_->lendScratch(launch.scratchBytes) : ownScratch_[worker].data();
    if (scratch_[worker] != scratch)
      scratch_[worker] = scratch;
  }
  commonScratchBytes_ = isShared ? launch.scratchBytes : commonBytes;
  return {};
}

Status CpuLauncher::launch(const Launch &launch) {
  auto place = [&] { return "kernel " + code_.variant().kernels[launch.kernel]->name; };
  if (lender_ || launch.scratchBytes > commonScratchBytes_)
    if (Status status = prepareScratch(launch); !status.ok())
      return status.at("the scratch of " + place());

  // Few workers get the tiles in whole grains. Many need them one by one, to have enough.
  uint32_t grain = 1;
  int64_t grains = launch.tileCount;
  if (auto workers = static_cast<int64_t>(scratch_.size()); launch.tileCount > workers) {
    uint32_t wanted = std::max<uint32_t>(code_.variant().kernels[launch.kernel]->tile_grain, 1);
    int64_t whole = launch.tileCount / wanted;
    if (whole >= kGrainsForEachWorker * workers || (whole > 0 && whole % workers == 0)) {
      grain = wanted;
      grains = (launch.tileCount - 1) / grain + 1;
    }
  }

  static Interruption never;
  std::atomic<int32_t> failure = 0;
  KernelCall call{code_,           launch.kernel,
                  grain,           launch.arguments,
                  scratch_.data(), launch.interruption ? *launch.interruption : never,
                  failure,         launch.tileCount};
  team_.run(grains, call, launch.interruption);

  if (failure != 0)
    return internalError(place(), " failed with status ", failure.load());
  return {};
}

Status CpuLauncher::copy(std::span<std::byte> to, Bytes from) {
  if (to.data() == from.data())
    return {};
  if (overlap(to, from)) {
    std::memmove(to.data(), from.data(), to.size());
    return {};
  }
  runInParts(team_, to.size(), [&](size_t offset, size_t sizeBytes) {
    std::memcpy(&to[offset], &from[offset], sizeBytes);
  });
  return {};
}

Status CpuLauncher::fill(std::span<std::byte> to, Bytes pattern) {
  runInParts(team_, to.size(), [&](size_t offset, size_t sizeBytes) {
    repeatInto(to.subspan(offset, sizeBytes), pattern);
  });
  return {};
}

} // namespace tegula::runtime
