// The math library. A module imports nothing, so every function that a kernel needs is written out
// in it. On a CPU, one that would be written out too often is a routine instead.
//
// The work has two steps, one on each side of vectorization. Complex numbers go first, because a
// vector cannot hold them. Real functions go last, so that until then `math.exp` is one op to fuse,
// cache and count. Both steps write straight-line code in which every lane does the same work:
// special cases are computed beside the common one, and chosen with a select.
#pragma once

#include "compiler/schedule/machine.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

/// On a `math.exp` whose denormal results cannot matter, and may be zeros.
constexpr llvm::StringLiteral kMayFlushAttr = "tg.may_flush";

/// Rewrites scalar complex arithmetic as real arithmetic. Of the complex dialect only `create`,
/// `re` and `im` remain. Values of complex type are otherwise only selected, carried and stored.
mlir::LogicalResult expandComplex(mlir::func::FuncOp kernel);

/// Notes which functions `expandMath` is to call. This comes before an emitter unrolls their uses.
void markFrequentFunctions(mlir::func::FuncOp kernel);

/// Rewrites the conversions of numbers whose bounds are noted (ir/dialect/bounded.h) as additions.
void shortenConversions(mlir::func::FuncOp kernel);

/// Rewrites scalar and one-dimensional vector arithmetic as what `machine` has instructions for.
///
/// The `math` ops that remain are `absf`, `copysign`, `sqrt`, `floor`, `ceil`, `trunc`,
/// `roundeven`, `absi`, `ctlz`, `cttz`, `ctpop`, and `fma` where the target has it. `arith.remf` is
/// gone. Floats of under 32 bits become integers, except right where the target converts f16 to or
/// from f32.
///
/// The new code depends on the rounding of each op: nothing may fuse or reorder it afterwards.
mlir::LogicalResult expandMath(mlir::func::FuncOp kernel, const Machine &machine);

} // namespace tegula
