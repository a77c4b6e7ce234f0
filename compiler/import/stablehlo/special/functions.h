// The formulas behind special_functions.h.
//
// All but erf_inv are written for f64 alone. They are rare in models, and several cancel near
// their zeros, so a narrower type gets its accuracy by going through f64.
#pragma once

#include "compiler/ir/dialect/formula.h"

#include <mlir/Dialect/Math/IR/Math.h>

namespace tegula::special {

using formula::Term;

inline Term log(Term x) {
  return x.apply<mlir::math::LogOp>();
}

// gamma.cpp

Term logGamma(Term x);
Term digamma(Term x);
Term polygamma(Term order, Term x);

/// Hurwitz's zeta function: the sum of (q + k)^-s over k = 0, 1, 2 and so on.
Term zeta(Term s, Term q);

// real_functions.cpp

/// For f32 and f64. Every normally distributed random number passes through it.
Term erfInverse(Term x);

/// exp(-|x|) times the modified Bessel function of the first kind and order one.
Term besselI1e(Term x);

/// For a float of any width.
Term nextAfter(Term x, Term toward);

// complex_functions.cpp, on terms of complex type

/// The part that asin and acos share: with this as a + b i, asin(x + y i) is atan2(x, a) +- b i.
Term asinAcosKernel(Term z);

Term complexAcos(Term z);
Term complexAcosh(Term z);
Term complexAsin(Term z);
Term complexAsinh(Term z);
Term complexAtan(Term z);
Term complexAtanh(Term z);
Term complexCosh(Term z);
Term complexSinh(Term z);

/// A real or complex term with its parts converted to `element`.
Term convertParts(Term x, mlir::Type element);

} // namespace tegula::special
