// `arith` and `math` in the lanes of the vmvx bytecode.
//
// An integer of an odd width lies in the low bits of the next wider lane, and the others are zeros.
// So unsigned operations work as they are, signed ones extend their operands first, and a result
// that may have run over is cut back. An i1 is then a flag.
//
// An i128 is two registers of i64, the lower half first. It only ever carries a complex<f64>, so it
// is put together, taken apart and selected, and nothing else.
#pragma once

#include "compiler/backend/vmvx/assembler.h"

#include <mlir/IR/Operation.h>

namespace tegula::vmvx {

/// The registers of one value.
using Parts = llvm::SmallVector<Register, 2>;

/// Those of a scalar or of a vector's element.
unsigned bitsOf(mlir::Type type);
/// The type of each part of a value, if there is one for it. A buffer is its address.
std::optional<LaneType> laneTypeOf(mlir::Type type);
uint32_t lanesOf(mlir::Type type);
size_t partCountOf(mlir::Type type);

Parts encodeConstant(Assembler &assembler, mlir::TypedAttr constant);

/// The parts of all results in turn, or none if the bytecode cannot do `op`. They may be those of
/// an operand, so they must not be set.
Parts encodeArithmetic(Assembler &assembler, mlir::Operation *op, llvm::ArrayRef<Parts> operands);

} // namespace tegula::vmvx
