// The ops of warpgroup_ops.td as PTX, but for those that tensor_maps.h makes arguments of.
#pragma once

#include <mlir/IR/PatternMatch.h>

namespace mlir {
class LLVMTypeConverter;
} // namespace mlir

namespace tegula {

void addWarpgroupInstructions(mlir::LLVMTypeConverter &types, mlir::RewritePatternSet &patterns,
                              int64_t threads);

/// What each thread starts with, in a kernel that deals its registers out anew: an even share of
/// all that a multiprocessor has.
int64_t registersAtStart(int64_t threads);

} // namespace tegula
