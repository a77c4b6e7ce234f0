// GGUF's block types, written as what any front end would write: tensors of codes and of scales,
// and plain arithmetic on those. Nothing later in the compiler knows the types.
#pragma once

#include "runtime/io/block_types.h"

#include <mlir/IR/Builders.h>

namespace tegula {

/// The tensor of `type` that `blocks` stand for, which has a row of bytes for each block.
mlir::Value readBlocks(mlir::ImplicitLocOpBuilder &builder, mlir::Value blocks,
                       const runtime::BlockType &blockType, mlir::RankedTensorType type);

} // namespace tegula
