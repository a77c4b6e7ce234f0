// The complex functions, as real `arith` and `math` ops.
//
// The textbook formulas fail in three ways: a square overflows although the result would not, a
// difference cancels, and zero times infinity makes NaN of a part that is plainly zero. The ones
// here avoid all three. On a branch cut the sign of zero chooses the side.
#pragma once

#include "compiler/ir/dialect/formula.h"

namespace tegula::formula {

struct Complex {
  Term re;
  Term im;
};

Complex operator+(Complex z, Complex w);
Complex operator-(Complex z, Complex w);
Complex operator*(Complex z, Complex w);
Complex operator/(Complex z, Complex w);

Term abs(Complex z);
Term angle(Complex z);
Complex sign(Complex z);
Complex sqrt(Complex z);
Complex rsqrt(Complex z);
Complex exp(Complex z);
Complex expm1(Complex z);
Complex log(Complex z);
Complex log1p(Complex z);
Complex pow(Complex base, Complex exponent);
Complex sin(Complex z);
Complex cos(Complex z);
Complex tan(Complex z);
Complex tanh(Complex z);
Complex atan2(Complex y, Complex x);

} // namespace tegula::formula
