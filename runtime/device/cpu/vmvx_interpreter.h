// Runs a kernel that is bytecode (format/vmvx.h), on the calling thread's stack.
//
// Each pair of an opcode and a type has a function of its own, whose loop over the lanes the C++
// compiler vectorizes. The code is run where it lies in the module, and its verifier has made every
// check.
#pragma once

#include "format/vmvx.h"
#include "runtime/base/interruption.h"

namespace tegula::runtime {

/// As a call of a `KernelFunction` (format/kernel_abi.h), which returns early if it is cancelled.
int32_t interpretKernel(const format::vmvx::Kernel &kernel, std::span<const uint64_t> arguments,
                        int64_t firstTile, int64_t endTile, void *scratch,
                        Interruption &interruption);

} // namespace tegula::runtime
