// The elementwise functions of chlo, as scalar `arith`, `math`, `complex` and `scf` ops.
//
// A function that the math dialect has, such as a real asin, becomes that op and is expanded with
// the rest of the kernel. The others are written out here.
#pragma once

#include <mlir/IR/Builders.h>

#include <utility>

namespace tegula {

/// Each function's name and number of operands. A name has no dialect, so "asin" serves `chlo.asin`
/// and `@mhlo.asin`.
///
/// Real and complex: acos, acosh, asin, asinh, atan, atanh, conj, cosh, sinh, square (integers
/// too), tan. Real: bessel_i1e, digamma, erf, erf_inv, erfc, is_inf, is_neg_inf, is_pos_inf,
/// lgamma, next_after, polygamma, zeta. Complex: _asin_acos_kernel.
llvm::SmallVector<std::pair<llvm::StringRef, unsigned>> specialFunctions();

/// The function's value at scalar `operands` of one type, which may be a float of any width.
/// Null, with no diagnostic, if the function is not defined for such operands.
mlir::Value buildSpecialFunction(mlir::OpBuilder &builder, mlir::Location location,
                                 llvm::StringRef name, mlir::ValueRange operands);

} // namespace tegula
