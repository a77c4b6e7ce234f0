// Runs kernels on the CPU, as format/kernel_abi.h describes.
#pragma once

#include "runtime/base/thread_pool.h"
#include "runtime/device/cpu/cpu_code.h"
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

/// The threads that it starts inherit the floating-point mode of the one that creates it, and that
/// of the launching thread is left as it is: callers hold a `StandardFloatMode` for both.
class CpuLauncher final : public Launcher {
public:
  /// `code` must outlive the launcher.
  static Result<std::unique_ptr<CpuLauncher>> create(const CpuCode &code,
                                                     const CpuOptions &options);

  Status launch(const Launch &launch) override;
  Status copy(std::span<std::byte> to, Bytes from) override;
  Status fill(std::span<std::byte> to, Bytes pattern) override;

  [[nodiscard]] size_t threadCount() const override { return pool_->workerCount(); }

private:
  CpuLauncher(const CpuCode &code, std::unique_ptr<ThreadPool> pool, ScratchLender *lender)
      : code_(code), pool_(std::move(pool)), lender_(lender), ownScratch_(pool_->workerCount()),
        scratch_(pool_->workerCount()) {}

  const CpuCode &code_;
  std::unique_ptr<ThreadPool> pool_;
  ScratchLender *lender_;
  /// For each worker.
  std::vector<Memory> ownScratch_;
  std::vector<std::byte *> scratch_;
};

} // namespace tegula::runtime
