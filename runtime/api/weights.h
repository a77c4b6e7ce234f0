// The weights of a module whose parameters are external, which are made when it is loaded.
//
// The files have each parameter in its plain layout. The kernels want it packed, and how is the
// compiler's business: it leaves *initializers* in the module, functions from parameters to
// weights, and the runtime just calls them. A parameter leaves memory as soon as it has been read,
// so the plain and the packed copy of a model are never resident together.
#pragma once

#include "runtime/device/cpu_launcher.h"
#include "runtime/module/module.h"

namespace tegula::runtime {

struct Weights {
  /// Checks every parameter before it reads any. The files are not needed afterwards.
  static Result<Weights> make(const Module &module, const format::VariantT &variant,
                              std::span<const std::string> parameterPaths,
                              const CpuOptions &options);

  /// One block for all, which wastes no huge page on any one of them.
  Memory memory;
  std::vector<std::span<std::byte>> buffers;
};

} // namespace tegula::runtime
