// Runs a host program's work on a GPU.
//
// Commands are only noted down, until the host needs a result or the pacer ends a piece. They then
// start as one recording, and the next piece is noted down while they run. A recording is found by
// its sequence of kernels, so nothing needs to know which calls are static.
#pragma once

#include "runtime/device/gpu_code.h"
#include "runtime/device/gpu_pacer.h"

#include <map>

namespace tegula::runtime {

class GpuLauncher final : public Launcher, private Heap {
public:
  /// `code` must outlive the launcher, and the launcher all memory from its heap.
  explicit GpuLauncher(const GpuCode &code) : code_(code), pacer_(code.kernels->rates()) {}
  ~GpuLauncher() override;

  Status launch(const Launch &launch) override;
  Status copy(std::span<std::byte> to, Bytes from) override;
  Status fill(std::span<std::byte> to, Bytes pattern) override;
  Status read(std::span<std::byte> host, Bytes from) override;
  Status write(std::span<std::byte> to, Bytes host) override;
  Status finish() override;
  Heap *heap() override { return this; }

  [[nodiscard]] Gpu &gpu() const { return *code_.gpu; }

  /// Lets the GPU work on all that is noted down. It may wait for earlier work.
  Status flush() { return pending_.empty() ? Status() : endPiece(); }
  /// Likewise with no wait, for a GPU that has a link. The caller must not run far ahead of it.
  Status startPending();

  /// What the driver is about to wait for.
  enum class Wait : uint8_t { Kernels, WholeGpu };
  /// Is called first, and must see to it that the wait can end. Null for none.
  void setWaitGuard(std::function<Status(Wait)> guard) { guard_ = std::move(guard); }

  [[nodiscard]] std::unique_ptr<GpuLink> makeLink() const { return code_.kernels->makeLink(); }

  /// As `write`, but without waiting, to a buffer that no command has used since `finish`. `host`
  /// must stay as it is until the next one.
  Status startWrite(std::span<std::byte> to, Bytes host);

  /// Says that a buffer holds the same as `host` until `forgetOriginals`. The program can then read
  /// a position or a count from it without waiting for the GPU.
  void noteOriginal(Bytes buffer, Bytes host) { originals_.emplace_back(buffer, host); }
  void forgetOriginals() { originals_.clear(); }

  /// For a memory budget: scratch has no room to grow.
  void setFrugal(bool isFrugal) { isFrugal_ = isFrugal; }

private:
  /// All that the driver keeps for this launcher.
  struct Submissions {
    std::unique_ptr<GpuQueue> queue;
    /// By the code of each command, and then the slot.
    std::map<std::vector<uint32_t>, std::unique_ptr<GpuRecording>> recordings = {};
    size_t recordedArguments = 0;
  };

  Result<std::byte *> allocate(size_t sizeBytes) override;
  void release(std::byte *address, size_t sizeBytes) override;

  Status reserveScratch(const Launch &launch);
  Status add(GpuCommand command, double seconds);
  Status prepareQueue();
  Status guard(Wait wait) const { return guard_ ? guard_(wait) : Status(); }
  Status endPiece();
  Status timeWait(auto wait);

  const GpuCode &code_;
  GpuPacer pacer_;
  std::function<Status(Wait)> guard_;
  std::vector<GpuCommand> pending_;
  std::vector<uint32_t> pendingCodes_;
  size_t pendingArguments_ = 0;
  /// Of work that had to run where no failure could be reported.
  Status failure_;

  std::shared_ptr<Submissions> submissions_;
  /// That of the next recording.
  unsigned slot_ = 0;
  bool isRunning_ = false;

  std::vector<std::pair<Bytes, Bytes>> originals_;
  bool isFrugal_ = true;
  /// The kernel for which the scratch last grew.
  std::optional<uint32_t> scratchKernel_;
  /// Last, because releasing it uses the others.
  Memory scratch_;
};

} // namespace tegula::runtime
