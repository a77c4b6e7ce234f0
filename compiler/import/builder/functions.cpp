#include "compiler/import/builder/functions.h"

#include "compiler/import/builder/conversion.h"

#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::building {

Scalar absolute(Scalar number) {
  if (number.is(kComplex))
    return number.builder->scalar(complex::AbsOp::create(*number.builder, number.value));
  if (number.is(kFloat))
    return compute<math::AbsFOp>(number);
  return number.is(kSigned) ? maximum(number, -number) : number;
}

Scalar sign(Scalar number) {
  if (number.is(kComplex))
    return compute<complex::SignOp>(number);
  if (number.is(kUnsigned))
    return minimum(number, number.bits(1));

  Scalar wide = widen(number);
  Scalar zero = wide.constant(0);
  Scalar unlessPositive = select(wide < zero, wide.constant(-1), wide);
  return convert(select(wide > zero, wide.constant(1), unlessPositive), number.type);
}

Scalar logistic(Scalar number) {
  Scalar negated = -widen(number);
  Scalar raised =
      number.is(kComplex) ? compute<complex::ExpOp>(negated) : compute<math::ExpOp>(negated);
  Scalar one = raised.constant(1);
  return convert(one / (one + raised), number.type);
}

Scalar power(Scalar base, Scalar exponent) {
  if (base.is(kInexact))
    return base.is(kFloat) ? compute<math::PowFOp>(base, exponent)
                           : compute<complex::PowOp>(base, exponent);

  Scalar one = base.bits(1);
  Scalar result = one;
  Scalar square = base;
  for (unsigned bit = 0; bit < bitWidth(one.type); ++bit) {
    result = select(convert((exponent >> bit) & one, base.builder->getI1Type()), result * square,
                    result);
    square = square * square;
  }
  if (one.is(kUnsigned))
    return result;

  // With a negative exponent only 1 and -1 give an integer, and the loop above has found it.
  Scalar isUnit = equal(base, one) | equal(base, one.constant(-1));
  return select((exponent >= one.bits(0)) | isUnit, result, one.bits(0));
}

} // namespace tegula::building
