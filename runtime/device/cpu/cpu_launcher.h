// Runs kernels on the CPU, as format/kernel_abi.h describes.
#pragma once

#include "runtime/device/cpu/cpu_code.h"
#include "runtime/device/cpu/cpu_device.h"
#include "runtime/vm/launcher.h"

namespace tegula::runtime {

/// Provides scratch in place of the launcher's own, which lets `verify` put guard pages around it.
class ScratchLender {
public:
  virtual ~ScratchLender() = default;

  /// For one worker, and for the launch that is about to start.
  virtual std::byte *lendScratch(size_t sizeBytes) = 0;
};

struct CpuOptions {
  /// The calling thread included. Zero means one for each of `cpus`, or else for each usable core.
  /// A memory budget may allow fewer.
  size_t threadCount = 0;
  /// The CPUs to pin threads to, in turn. The first is the caller's, who pins itself.
  std::vector<int> cpus = {};
  /// Null for none. It must outlive the launcher.
  ScratchLender *scratchLender = nullptr;
};

/// The floating-point mode of the launching thread is left as it is: see `StandardFloatMode`.
class CpuLauncher final : public Launcher {
public:
  /// `code` must outlive the launcher.
  static Result<std::unique_ptr<CpuLauncher>> create(const CpuCode &code,
                                                     const CpuOptions &options);

  Status launch(const Launch &launch) override;
  Status copy(std::span<std::byte> to, Bytes from) override;
  Status fill(std::span<std::byte> to, Bytes pattern) override;

  [[nodiscard]] size_t threadCount() const override { return team_.workerCount(); }

private:
  CpuLauncher(const CpuCode &code, Team team, ScratchLender *lender)
      : code_(code), team_(std::move(team)), lender_(lender), ownScratch_(team_.workerCount()),
        scratch_(team_.workerCount()) {}

  Status prepareScratch(const Launch &launch);

  const CpuCode &code_;
  Team team_;
  ScratchLender *lender_;
  /// For each worker.
  std::vector<Memory> ownScratch_;
  std::vector<std::byte *> scratch_;
  /// What every worker has.
  uint64_t commonScratchBytes_ = 0;
};

} // namespace tegula::runtime
