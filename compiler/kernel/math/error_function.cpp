#include "compiler/kernel/math/coefficients.h"
#include "compiler/kernel/math/functions.h"

namespace tegula::formula {
namespace {

/// erfc(a) = exp(-a^2) / (1 + a g), where g only grows from 2 / sqrt(pi) to sqrt(pi).
Term erfcOfMagnitude(Term magnitude) {
  Term a = atMost(magnitude, magnitude.bitWidth() == 64 ? 27.5 : 10.5);
  Term divisor = multiplyAdd(a, evaluate(kErfcSlope, (a - 3) / (a + 3)), 1);
  Exponential power = unscaledExp(exactProduct(a, -a));
  return scaleByPowerOfTwo((1 + power.excess) / divisor, power.exponent);
}

} // namespace

Term erf(Term x) {
  if (x.bitWidth() == 32) {
    // 1 - exp(log(erfc(a))) serves the whole range, with no division and no select.
    Term a = atMost(abs(x), 4);
    return copySign(expm1OfModerate(multiplyAdd(-a, evaluate(kErfExponent, a), -a)), x);
  }

  Term a = abs(x);
  Term nearZero = multiplyAdd(a, evaluate(kErfTail, a * a), a);
  return copySign(select(a < 1, nearZero, 1 - erfcOfMagnitude(a)), x);
}

Term erfc(Term x) {
  Term tail = erfcOfMagnitude(abs(x));
  return select(x < 0, 2 - tail, tail);
}

} // namespace tegula::formula
