// Numbers of twice the precision, as the unevaluated sum of two floats.
//
// The rounding error of a sum or a product is itself a float, and a few more ops recover it
// exactly. Functions that would magnify that error, such as pow, carry it along instead.
#pragma once

#include "compiler/ir/dialect/formula.h"

namespace tegula::formula {

struct FloatPair {
  Term high;
  Term low;
};

FloatPair exactSum(Term x, Term y);

/// Cheaper, where `larger` is zero or at least as large in magnitude as `smaller`.
FloatPair exactOrderedSum(Term larger, Term smaller);

/// Exact unless something overflows or underflows on the way.
FloatPair exactProduct(Term x, Term y);

/// `minuend - x * y`, rounded once. The product must be zero or within a factor of two of
/// `minuend`.
Term residual(Term minuend, Term x, Term y);

/// `x * y + addend` without an instruction for it, within little more than half an ULP.
Term unroundedMultiplyAdd(Term x, Term y, Term addend);

FloatPair add(FloatPair x, FloatPair y);
FloatPair multiply(FloatPair x, FloatPair y);

/// The constant `high + low`, split for the type of `model`.
FloatPair floatPairConstant(Term model, double high, double low);

} // namespace tegula::formula
