// `arith` on the 64-bit registers of the host machine.
//
// A value of fewer bits lies in the low bits of its register, and the others are zeros. So unsigned
// operations work as they are, signed ones extend their operands first, and a result that may have
// run over is cut back. A float is just its bits, which host code moves but never computes with.
#pragma once

#include "format/assembler.h"

#include <mlir/IR/Operation.h>

#include <cstdint>

namespace tegula {

unsigned registerBitsOf(mlir::Type type);

/// Encodes an op of `arith` whose operands are in the registers `operands`, and returns those of
/// its results. These may be an operand's or a constant's, so they must not be set.
mlir::FailureOr<llvm::SmallVector<uint32_t, 2>> encodeArithmetic(format::Assembler &assembler,
                                                                 mlir::Operation *op,
                                                                 llvm::ArrayRef<uint32_t> operands);

} // namespace tegula
