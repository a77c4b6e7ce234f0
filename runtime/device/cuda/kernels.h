// A variant's kernels as CUDA's driver has compiled them, and what a launch of one is given.
#pragma once

#include "runtime/device/cuda/nccl.h"
#include "runtime/device/cuda/tensor_maps.h"
#include "runtime/device/cuda/transfer_kernel.h"

namespace tegula::runtime::cuda {

/// One launch, for `cuLaunchKernel` and for a graph's node alike. It points into itself and into
/// its command, and the driver copies all of that when it is given it.
struct KernelLaunch {
  KernelNode node;
  std::string_view name;
  std::vector<void *> parameters;
  Transfer transfer;
  TensorMaps maps;
};

class Kernels final : public GpuKernels {
public:
  /// All three must outlive it.
  Kernels(const Gpu &gpu, const Context &context, const format::VariantT &variant)
      : gpu_(gpu), context_(context), variant_(variant), loaded_(variant.kernels.size() + 1) {}
  Kernels(const Kernels &) = delete;
  Kernels &operator=(const Kernels &) = delete;
  ~Kernels() override;

  Status load(Bytes code);

  [[nodiscard]] GpuRates rates() const override { return rates_; }
  Result<std::unique_ptr<GpuQueue>> makeQueue() override;
  std::unique_ptr<GpuLink> makeLink() override { return makeNcclLink(context_); }

  /// Fills in `launch`, which may be used again for the next command.
  Status describe(const GpuCommand &command, KernelLaunch &launch) const;

private:
  struct Loaded {
    Handle module = nullptr;
    Handle function = nullptr;
  };

  Status loadKernel(const char *name, const void *ptx, uint32_t sharedBytes, Loaded &loaded) const;
  Status explainFailedLoad(Code code, std::string_view name, std::string_view log) const;

  const Gpu &gpu_;
  const Context &context_;
  const format::VariantT &variant_;
  GpuRates rates_;
  /// One for each kernel, and then the transfer kernel.
  std::vector<Loaded> loaded_;
};

} // namespace tegula::runtime::cuda
