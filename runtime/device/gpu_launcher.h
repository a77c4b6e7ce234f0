// Runs a host program's work on a GPU.
//
// Commands are only noted down, until the host needs a result or they add up to some hundredths of
// a second. They then run as one recording. A call that repeats an earlier one notes down the same
// commands, since the same buffers get the same addresses, and so finds its recording ready.
// Nothing needs to know which calls are static.
#pragma once

#include "runtime/device/gpu_code.h"

#include <map>

namespace tegula::runtime {

class GpuLauncher final : public Launcher, private Heap {
public:
  /// `code` must outlive the launcher, and the launcher all memory from its heap.
  explicit GpuLauncher(const GpuCode &code) : code_(code) {}

  Status launch(const Launch &launch) override;
  Status copy(std::span<std::byte> to, Bytes from) override;
  Status fill(std::span<std::byte> to, Bytes pattern) override;
  Status read(std::span<std::byte> host, Bytes from) override;
  Status write(std::span<std::byte> to, Bytes host) override;
  Status finish() override;
  Heap *heap() override { return this; }

  [[nodiscard]] Gpu &gpu() const { return *code_.gpu; }

  /// Says that a buffer holds the same as `host` until `forgetOriginals`. The program can then read
  /// a position or a count from it without waiting for the GPU.
  void noteOriginal(Bytes buffer, Bytes host) { originals_.emplace_back(buffer, host); }
  void forgetOriginals() { originals_.clear(); }

private:
  Result<std::byte *> allocate(size_t sizeBytes) override;
  void release(std::byte *address, size_t sizeBytes) override;

  Status add(GpuCommand command);
  Status runPending();

  const GpuCode &code_;
  std::vector<GpuCommand> pending_;
  size_t pendingArguments_ = 0;
  double pendingSeconds_ = 0;
  /// Of work that had to run where no failure could be reported.
  Status failure_;

  std::map<std::vector<GpuCommand>, std::unique_ptr<GpuRecording>> recordings_;
  size_t recordedArguments_ = 0;
  uint64_t releaseCount_ = 0;

  std::vector<std::pair<Bytes, Bytes>> originals_;
  /// Last, because releasing it uses the others.
  Memory scratch_;
};

} // namespace tegula::runtime
