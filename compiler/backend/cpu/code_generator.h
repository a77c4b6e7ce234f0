// What LLVM needs to make an object file of a kernel, with the calling convention of format/.
//
// A kernel arrives vectorized, tiled and unrolled as its emitter wanted it, and LLVM's loop
// transformations would only undo those choices. So the pipeline here is a short one that cleans
// up: it shares and hoists values, and moves invariant branches out of loops.
#pragma once

#include "compiler/backend/llvm/compile.h"
#include "compiler/backend/target.h"

namespace tegula {

/// `target` must outlive it.
LlvmBackEnd cpuCodeGenerator(const Target &target);

} // namespace tegula
