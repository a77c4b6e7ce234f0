// Scalars in SPIR-V.
//
// Not every device computes with 8 or 16 bits, and none with 4 or 128. So an integer of under 32
// bits lies in the low bits of a word, with zeros above. One of 128, which stands for a complex
// number, is a pair of 64, and can only be put together, moved and taken apart. An i1 is a bool.
#pragma once

#include "compiler/backend/spirv/writer.h"

#include <mlir/IR/Operation.h>

namespace tegula::spirv {

/// 64 for an index.
uint32_t bitsOf(mlir::Type type);

/// The type that holds a value of `type`.
Id registerTypeOf(Writer &writer, mlir::Type type);

/// A value of `type` from the low bits of a 64-bit integer.
Id scalarFromArgument(Writer &writer, Id argument, mlir::Type type);

/// The results of an op of `arith` or `math`. Empty for any other, and for one with no encoding.
llvm::SmallVector<Id, 2> encodeArithmetic(Writer &writer, mlir::Operation *op,
                                          llvm::ArrayRef<Id> operands);

} // namespace tegula::spirv
