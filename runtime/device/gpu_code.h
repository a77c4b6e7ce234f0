// The kernels of a module, ready to be launched on a GPU.
#pragma once

#include "runtime/base/packed_memory.h"
#include "runtime/device/gpu.h"
#include "runtime/module/module.h"

namespace tegula::runtime {

struct GpuCode {
  /// Opens a GPU of the variant's kind, unless `open` is one. If none can be had, the failure is
  /// an unmet need. The module must outlive the code.
  static Result<GpuCode> load(const Module &module, const format::VariantT &variant,
                              std::optional<uint32_t> index, std::shared_ptr<Gpu> open = nullptr);

  const format::VariantT *variant = nullptr;
  std::shared_ptr<Gpu> gpu;
  std::shared_ptr<GpuKernels> kernels;
};

/// The blobs that a variant's programs read, in a GPU's memory.
struct GpuConstants {
  static Result<GpuConstants> upload(const Module &module, const GpuCode &code);

  PackedMemory memory;
  /// For each blob of the module. The others are empty.
  std::vector<Bytes> blobs;
};

} // namespace tegula::runtime
