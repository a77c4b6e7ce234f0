// The functions whose results are exact.
#include "compiler/kernel/math/functions.h"

namespace tegula::formula {

/// Long division of the significands. Each step takes as many bits of the quotient as a float
/// holds safely, so one step is enough unless the quotient is in the millions.
Term fmod(Term dividend, Term divisor) {
  Term divides = (abs(dividend) >= abs(divisor)) & isFinite(dividend) & (divisor != 0);
  Normalized top = normalize(abs(dividend), 1);
  Normalized bottom = normalize(abs(divisor), 1);

  // The state is the remainder so far, and the number of bits left to bring down. The remainder
  // starts halved, so that even equal exponents take a step.
  Terms initial = {top.significand * 0.5, select(divides, top.exponent - bottom.exponent + 1, 0)};
  auto unfinished = [](const Terms &state) { return state[1] > 0; };
  auto step = [&](const Terms &state) -> Terms {
    Term bits = atMost(state[1], dividend.fractionBits() - 2);
    Term shifted = state[0] * powerOfTwo(bits);
    Term quotient = roundEven(shifted / bottom.significand);
    return {residual(shifted, quotient, bottom.significand), state[1] - bits};
  };
  Term nearest = repeatWhileAny(initial, unfinished, step).front();

  Term positive = select(nearest < 0, nearest + bottom.significand, nearest);
  Term remainder = copySign(scaleByPowerOfTwo(positive, bottom.exponent), dividend);
  return select(divides, remainder, select(abs(dividend) < abs(divisor), dividend, kNaN));
}

Term roundHalfAway(Term x) {
  Term whole = floor(abs(x));
  return copySign(select(abs(x) - whole >= 0.5, whole + 1, whole), x);
}

} // namespace tegula::formula
