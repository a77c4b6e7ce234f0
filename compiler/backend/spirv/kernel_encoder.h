// Encodes one kernel: its arguments, its control flow, and the ops by which threads cooperate.
#pragma once

#include "compiler/backend/spirv/writer.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::spirv {

struct EncodedKernel {
  std::vector<uint32_t> words;
  uint32_t sharedBytes = 0;
};

/// `writer` is a new one. Afterwards it tells which capabilities the kernel needs.
mlir::FailureOr<EncodedKernel> encodeKernel(mlir::func::FuncOp kernel, Writer &writer);

} // namespace tegula::spirv
