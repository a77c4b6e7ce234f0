// exp and the functions made of it. All write x as n log(2) + r, with |r| <= log(2) / 2.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/kernel/math/coefficients.h"
#include "compiler/kernel/math/functions.h"

#include <cmath>

namespace tegula::formula {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// The part of log(2) that is short enough for its product with any n to be exact.
constexpr double kLog2Head = 0x1.62e4p-1;
constexpr double kLog2HeadF64 = 0x1.62e42fefp-1;

/// A float whose last bit is worth 1. Adding it rounds a number to an integer n, and leaves n plus
/// the exponent's bias in the low bits of the sum, from where one shift makes 2^n.
double roundingShifter(Term model) {
  return std::ldexp(1.5, model.fractionBits()) + model.exponentBias();
}

/// An integer, held as its sum with `roundingShifter`.
struct ShiftedInteger {
  Term sum;

  Term asFloat() const { return sum - roundingShifter(sum); }
  Term asInteger() const { return toBits(sum) - toBits(constantLike(sum, roundingShifter(sum))); }
  Term powerOfTwo() const { return fromBits(toBits(sum) << sum.fractionBits()); }
};

ShiftedInteger nearestMultipleOfLog2(Term x) {
  return {multiplyAdd(x, log2e, roundingShifter(x))};
}

double log2Head(Term model) {
  return model.bitWidth() == 64 ? kLog2HeadF64 : kLog2Head;
}

double log2Tail(Term model) {
  return (ln2 - log2Head(model)) + kLog2Low;
}

Term subtractMultipleOfLog2(Term x, Term n) {
  return multiplyAdd(n, -log2Tail(x), multiplyAdd(n, -log2Head(x), x));
}

Term expm1OfReduced(Term r) {
  return multiplyAdd(r * r, evaluate(kExpTail, r), r);
}

/// Beyond this magnitude exp is zero or infinite, with room to spare.
double saturationLimit(Term model) {
  return model.bitWidth() == 64 ? 750 : 106;
}

Exponential unscaledExp(Term x) {
  Term bounded = clamp(x, -saturationLimit(x), saturationLimit(x));
  ShiftedInteger n = nearestMultipleOfLog2(bounded);
  return {n.asInteger(), expm1OfReduced(subtractMultipleOfLog2(bounded, n.asFloat()))};
}

/// The exp of every softmax, in 14 instructions. Both ends of the range take care of themselves:
/// n = -127 makes a scale of zero, and with n held at 127, r grows until the product overflows.
Term expOfF32(Term x) {
  Term bounded = atLeast(x, -88);
  ShiftedInteger n = {atMost(nearestMultipleOfLog2(bounded).sum, roundingShifter(x) + 127)};
  Term r = subtractMultipleOfLog2(bounded, n.asFloat());
  return multiplyAdd(evaluate(kWideExp, r), r, 1) * n.powerOfTwo();
}

Term expOfAnyType(Term x) {
  Exponential power = unscaledExp(x);
  return scaleByPowerOfTwo(1 + power.excess, power.exponent);
}

/// exp(x) / 2, which is still finite for some x where exp(x) is not.
Term halfOf(Exponential power) {
  return scaleByPowerOfTwo(1 + power.excess, power.exponent - 1);
}

} // namespace

Exponential unscaledExp(FloatPair x) {
  ShiftedInteger n = nearestMultipleOfLog2(x.high);
  Term head = multiplyAdd(n.asFloat(), -log2Head(x.high), x.high);
  Term tail = multiplyAdd(n.asFloat(), -log2Tail(x.high), x.low);
  return {n.asInteger(), expm1OfReduced(head + tail)};
}

Term expm1OfModerate(Term x) {
  ShiftedInteger n = nearestMultipleOfLog2(x);
  Term scale = n.powerOfTwo();
  return multiplyAdd(scale, expm1OfReduced(subtractMultipleOfLog2(x, n.asFloat())), scale - 1);
}

Term preciseExp(FloatPair x) {
  Term high = clamp(x.high, -saturationLimit(x.high), saturationLimit(x.high));
  Term low = select(high == x.high, x.low, 0);

  ShiftedInteger n = nearestMultipleOfLog2(high);
  FloatPair r = exactSum(multiplyAdd(n.asFloat(), -log2Head(high), high),
                         multiplyAdd(n.asFloat(), -log2Tail(high), low));

  FloatPair linear = exactOrderedSum(constantLike(high, 1), r.high);
  Term rest = multiplyAdd(r.high * r.high, evaluate(kExpTail, r.high),
                          multiplyAdd(r.low, linear.high, linear.low));
  return scaleByPowerOfTwo(linear.high + rest, n.asInteger());
}

Term expOrZeroIfDenormal(Term x) {
  return x.bitWidth() == 32 ? expOfF32(x) : expOfAnyType(x);
}

Term exp(Term x) {
  if (x.bitWidth() != 32)
    return expOfAnyType(x);
  Term isDenormal = abs(x + 96) < 8.5;
  return replaceRarely(isDenormal, {expOfF32(x)}, [&] { return Terms{expOfAnyType(x)}; })[0];
}

Term exp2(Term x) {
  double limit = saturationLimit(x) * log2e;
  Term bounded = clamp(x, -limit, limit);
  ShiftedInteger n = {bounded + roundingShifter(x)};
  return scaleByPowerOfTwo(1 + expm1OfReduced((bounded - n.asFloat()) * ln2), n.asInteger());
}

Term expm1(Term x) {
  // Half of the result is computed, because 2^n itself may be too large.
  Term bounded = clamp(x, -64, (x.exponentBias() + 1.25) * ln2);
  Exponential power = unscaledExp(bounded);
  Term halfScale = powerOfTwo(power.exponent - 1);
  Term half = multiplyAdd(halfScale, power.excess, halfScale - 0.5);
  return select(abs(x) < 0x1p-60, x, half + half);
}

Term sinh(Term x) {
  Exponential power = unscaledExp(abs(x));
  Term scale = powerOfTwo(power.exponent);
  Term e = multiplyAdd(scale, power.excess, scale - 1);
  Term moderate = 0.5 * (e + e / (e + 1));
  return copySign(select(abs(x) < 32, moderate, halfOf(power)), x);
}

Term cosh(Term x) {
  Term half = halfOf(unscaledExp(abs(x)));
  return half + 0.25 / half;
}

Term tanh(Term x) {
  Term magnitude = atMost(abs(x), 20);
  Term e = expm1OfModerate(magnitude + magnitude);
  return copySign(e / (e + 2), x);
}

Term tanhByReciprocal(Term x) {
  Term magnitude = atMost(abs(x), 20);
  Term e = expm1OfModerate(magnitude + magnitude);
  Term divisor = e + 2;
  Term reciprocal = x.with(tg::QuickReciprocalOp::create(x.builder(), divisor.value()));
  Term estimate = e * reciprocal;
  return copySign(multiplyAdd(multiplyAdd(-divisor, estimate, e), reciprocal, estimate), x);
}

} // namespace tegula::formula
