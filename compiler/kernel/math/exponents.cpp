// Reading and writing the exponent field of a float with integer ops.
#include "compiler/kernel/math/functions.h"

#include <cmath>

namespace tegula::formula {

Normalized normalize(Term x, double lowest) {
  int fractionBits = x.fractionBits();
  Term isDenormal = x < std::ldexp(1.0, 1 - x.exponentBias());
  Term bits = toBits(select(isDenormal, x * std::ldexp(1.0, fractionBits), x));

  Term exponent = (bits - toBits(constantLike(x, lowest))) >> fractionBits;
  Term significand = fromBits(bits - (exponent << fractionBits));
  return {significand, select(isDenormal, exponent - fractionBits, exponent)};
}

Term powerOfTwo(Term exponent) {
  Term model = fromBits(exponent);
  return fromBits((exponent + model.exponentBias()) << model.fractionBits());
}

Term scaleByPowerOfTwo(Term x, Term exponent) {
  Term half = exponent >> 1;
  return x * powerOfTwo(half) * powerOfTwo(exponent - half);
}

} // namespace tegula::formula
