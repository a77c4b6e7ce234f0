// Encodes one kernel: its arguments, its control flow, and the ops by which threads cooperate.
#pragma once

#include "compiler/backend/spirv/writer.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::spirv {

struct EncodedKernel {
  std::vector<uint32_t> words;
  uint32_t sharedBytes = 0;
};

/// Changes `kernel`. `tiles` is the most that a launch has, if that is known. `writer` is a new
/// one, and afterwards tells which capabilities the kernel needs.
mlir::FailureOr<EncodedKernel> encodeKernel(mlir::func::FuncOp kernel, std::optional<int64_t> tiles,
                                            Writer &writer);

} // namespace tegula::spirv
