// The tensor maps of a launch, as the driver encodes them for Hopper's copy engine
// (format/tensor_maps.h).
#pragma once

#include "format/tensor_maps.h"
#include "runtime/device/cuda/context.h"
#include "runtime/device/gpu_queue.h"

#include <array>

namespace tegula::runtime::cuda {

class TensorMaps {
public:
  /// Adds the parameters that follow the scratch, if `kernel` has any. They point into this. The
  /// context must be current.
  Status addParameters(const Context &context, const format::KernelT &kernel,
                       const GpuCommand &command, std::vector<void *> &parameters);

private:
  /// A `CUtensorMap`.
  struct alignas(format::kTensorMapBytes) Encoded {
    std::array<std::byte, format::kTensorMapBytes> bytes = {};
  };

  uint64_t areEncoded_ = 0;
  std::vector<Encoded> maps_;
};

} // namespace tegula::runtime::cuda
