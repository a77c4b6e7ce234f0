// Calls of a function on a GPU, with tensors that may be in the host's memory or in the GPU's.
//
// One that is on the GPU is used where it lies. For one on the host, a buffer on the GPU stands in:
// arguments are copied there before the call, and results back after it. So it does for one on the
// GPU that is less aligned than kernels assume, such as a slice of another library's array.
#pragma once

#include "runtime/vm/interpreter.h"

namespace tegula::runtime {

class GpuLauncher;

class Transfers {
public:
  /// All three must outlive it. `interpreter` runs on `launcher`.
  Transfers(const Module &module, const format::VariantT &variant, GpuLauncher &launcher,
            Interpreter &interpreter);

  void setResultAllocator(ResultAllocator allocator);

  void releaseStandIns() { deviceAllocator_.releaseIdle(); }

  /// As `Interpreter::call`. A result with no destination and no allocator ends up on the host.
  Result<std::span<const TensorView>> call(size_t function, std::span<const TensorView> arguments,
                                           std::span<const Destination> destinations);

private:
  Status callOnDevice(size_t function, std::span<const TensorView> arguments);
  bool suitsKernels(const void *address) const;
  Result<std::span<std::byte>> makeStandIn(size_t sizeBytes);
  void *placeResult(size_t result, size_t sizeBytes);
  Status deliver(const Signature &signature, std::span<const TensorView> results);

  const Module &module_;
  const format::VariantT &variant_;
  GpuLauncher &launcher_;
  Interpreter &interpreter_;

  /// The call as its caller sees it.
  Allocator hostAllocator_;
  CallFrame frame_;
  ResultAllocator resultAllocator_;
  std::vector<Destination> destinations_;

  Allocator deviceAllocator_;
  std::vector<Storage> standIns_;
  /// For each result, the stand-in of the argument that is donated to it, if there is one.
  std::vector<std::span<std::byte>> donated_;
  /// Why `placeResult` gave nothing.
  Status placingFailure_;
};

} // namespace tegula::runtime
