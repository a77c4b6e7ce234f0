// The ops of kernel_ops.td that a GPU has, as LLVM's intrinsics for NVPTX.
#pragma once

#include <mlir/IR/PatternMatch.h>

namespace mlir {
class LLVMTypeConverter;
} // namespace mlir

namespace tegula {

/// For a kernel whose workgroups have that many threads.
void addCudaInstructions(mlir::LLVMTypeConverter &types, mlir::RewritePatternSet &patterns,
                         int64_t threads);

} // namespace tegula
