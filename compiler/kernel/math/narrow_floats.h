// Floats of under 32 bits: f16, bf16 and the f8, f6 and f4 families.
//
// They are formats for storage. An op on them is done in f32 and rounded back, which gives the
// correctly rounded result, because f32 has more than twice their precision. The conversions are
// integer arithmetic on the bits, since LLVM would call a helper function for them.
#pragma once

#include "compiler/ir/dialect/formula.h"
#include "compiler/schedule/machine.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::formula {

/// Whether `type` is a narrow float or a vector of them.
bool isNarrowFloat(mlir::Type type);

Term widenToF32(Term narrow, const Machine &machine);

/// Rounds f32 or f64 to nearest, ties to even, as NumPy's ml_dtypes does. What is too large becomes
/// infinity, or NaN in a format without infinity, or the largest number in one without either.
Term roundToNarrow(Term wide, mlir::FloatType element, const Machine &machine);

/// The f32 `x`, rounded to f16 and widened again, in a third of the instructions of those two.
Term roundAsHalf(Term x);

/// Gives the narrow floats that are only selected, shuffled or carried by control flow the integer
/// type of their width. LLVM would otherwise hold some as f32, and call a helper to get them back.
void carryNarrowFloatsAsBits(mlir::func::FuncOp kernel);

} // namespace tegula::formula
