// The kernels of a module, ready to be called on this machine.
//
// The compiler has linked them into one image with no imports and no relocations, so there is no
// dynamic linker here: the image is copied to fresh pages, which are then made executable. Copying,
// rather than mapping the file, also works for a module in memory or on a `noexec` file system.
// Bytecode needs no such pages, and is run where it lies.
#pragma once

#include "format/kernel_abi.h"
#include "runtime/device/cpu/vmvx_interpreter.h"
#include "runtime/module/module.h"

namespace tegula::runtime {

class CpuCode {
public:
  /// A failure says what the variant needs. The module must outlive the code.
  static Result<CpuCode> load(const Module &module, const format::VariantT &variant);

  [[nodiscard]] const format::VariantT &variant() const { return *variant_; }

  /// Calls a kernel, as format/kernel_abi.h describes. One that `interruption` stops gives 0.
  int32_t call(size_t kernel, std::span<const uint64_t> arguments, int64_t firstTile,
               int64_t endTile, void *scratch, Interruption &interruption) const {
    if (functions_.empty())
      return interpretKernel(bytecode_[kernel], arguments, firstTile, endTile, scratch,
                             interruption);

    int32_t status = 0;
    interruption.runAbandonably(image_.bytes(), [&] {
      status = functions_[kernel](arguments.data(), firstTile, endTile, scratch);
    });
    return status;
  }

private:
  CpuCode() = default;

  const format::VariantT *variant_ = nullptr;
  Memory image_;
  /// One of these is empty.
  std::vector<format::KernelFunction> functions_;
  std::vector<format::vmvx::Kernel> bytecode_;
};

} // namespace tegula::runtime
