// Checks and prints the kernels of a vmvx variant (format/vmvx.h).
#pragma once

#include "format/vmvx.h"
#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

/// Makes sure that the kernel fits in `image` and decodes, that every register lies in its frame,
/// that jumps land on instructions, and that control cannot run off the end. The addresses that it
/// computes are trusted, as those of machine code are.
Status verifyVmvxKernel(Bytes image, uint64_t offsetBytes);

/// One line for each instruction of a verified kernel. `%N` is the register at byte N of the frame.
std::string disassembleVmvxKernel(Bytes image, uint64_t offsetBytes);

} // namespace tegula::runtime
