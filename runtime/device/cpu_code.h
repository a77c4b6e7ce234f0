// The kernels of a module, ready to be called on this machine.
//
// The compiler has linked them into one image with no imports and no relocations, so there is no
// dynamic linker here: the image is copied to fresh pages, which are then made executable. Copying,
// rather than mapping the file, also works for a module in memory or on a `noexec` file system.
#pragma once

#include "format/kernel_abi.h"
#include "runtime/module/module.h"

namespace tegula::runtime {

class CpuCode {
public:
  /// Takes the first variant that this CPU can run, or says what each one lacks. The module must
  /// outlive the code.
  static Result<CpuCode> load(const Module &module);

  [[nodiscard]] const format::VariantT &variant() const { return *variant_; }
  [[nodiscard]] format::KernelFunction kernel(size_t index) const { return kernels_[index]; }

private:
  CpuCode() = default;

  const format::VariantT *variant_ = nullptr;
  Memory image_;
  std::vector<format::KernelFunction> kernels_;
};

} // namespace tegula::runtime
