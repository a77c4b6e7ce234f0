// Runs kernels on a GPU, while all tensors stay in the host's memory.
//
// That is slow, and is for those who look at the tensors of each launch: tracing and `verify`. A
// launch gets copies of its buffers. Around each is a margin, in which a stray store shows.
#pragma once

#include "runtime/device/gpu_launcher.h"

namespace tegula::runtime {

class MirroringLauncher final : public Launcher {
public:
  explicit MirroringLauncher(GpuCode code) : code_(std::move(code)), device_(code_) {}

  Status launch(const Launch &launch) override;

private:
  /// `mirror` has the margins too.
  Status copyIn(std::span<std::byte> mirror, Bytes buffer);
  Status copyOut(Bytes mirror, std::span<std::byte> buffer);

  GpuCode code_;
  GpuLauncher device_;
  /// One for each argument.
  std::vector<Memory> mirrors_;
  Memory received_;
};

} // namespace tegula::runtime
