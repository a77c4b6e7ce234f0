// log and the functions made of it. All write x as 2^k (1 + f), with 1 + f between sqrt(1/2) and
// sqrt(2), and use log(1 + f) = 2 atanh(s) for s = f / (2 + f), whose series has only odd powers.
#include "compiler/kernel/math/coefficients.h"
#include "compiler/kernel/math/functions.h"

namespace tegula::formula {
namespace {

using std::numbers::ln2;

struct Reduced {
  Term k;
  Term f;
};

Reduced reduce(Term x) {
  Normalized parts = normalize(x, std::numbers::sqrt2 / 2);
  // Few machines convert vectors of i64.
  Term k = convert(convert(parts.exponent, x.builder().getI32Type()), x.elementType());
  return {k, parts.significand - 1};
}

/// log(1 + f). Because 2 s = f - s f, the leading term can be the exact f.
Term log1pOfReduced(Term f) {
  Term s = f / (2 + f);
  Term square = s * s;
  return multiplyAdd(s, multiplyAdd(square, evaluate(kLogTail, square), -f), f);
}

Term withSpecialCases(Term x, Term logarithm) {
  Term special = select(x == 0, -kInfinity, select(x < 0, kNaN, x));
  return select((x > 0) & (x < kInfinity), logarithm, special);
}

/// log(x) + correction, for a correction that is small beside the result.
Term correctedLog(Term x, Term correction) {
  auto [k, f] = reduce(x);
  FloatPair log2 = floatPairConstant(x, ln2, kLog2Low);
  Term rest = log1pOfReduced(f) + multiplyAdd(k, log2.low, correction);
  return withSpecialCases(x, multiplyAdd(k, log2.high, rest));
}

/// From here on x^2 + 1 is x^2 and x + 1 is x, even in f64, while x^2 still fits in f32.
constexpr double kHuge = 0x1p60;

/// log(1 + moderate), or log(2 x) where x is huge.
Term inverseHyperbolic(Term x, Term moderate) {
  Term isHuge = x > kHuge;
  Term logarithm = log1p(select(isHuge, x, moderate));
  return select(isHuge, logarithm + ln2, logarithm);
}

} // namespace

FloatPair preciseLog(Term x) {
  auto [k, f] = reduce(x);
  FloatPair divisor = exactOrderedSum(constantLike(x, 2), f);
  Term quotient = f / divisor.high;
  Term remainder = residual(f, quotient, divisor.high) - quotient * divisor.low;
  FloatPair s = {quotient, remainder / divisor.high};

  // 2 s + s^3 (2/3 + s^2 P(s^2))
  FloatPair square = multiply(s, s);
  FloatPair twoThirds = floatPairConstant(x, 2.0 / 3, 0x1p-53 / 3);
  Term tail = multiplyAdd(square.high, evaluate(kPreciseLogTail, square.high), twoThirds.low);
  FloatPair cubic = multiply(multiply(square, s), exactOrderedSum(twoThirds.high, tail));
  FloatPair fraction = add({s.high + s.high, s.low + s.low}, cubic);

  return add(multiply({k, constantLike(k, 0)}, floatPairConstant(x, ln2, kLog2Low)), fraction);
}

Term log(Term x) {
  // Adding minus zero changes nothing, so it folds away.
  return correctedLog(x, constantLike(x, -0.0));
}

Term log2(Term x) {
  auto [k, f] = reduce(x);
  return withSpecialCases(x, multiplyAdd(log1pOfReduced(f), std::numbers::log2e, k));
}

Term log10(Term x) {
  // In pairs of floats, so that powers of ten give integers.
  FloatPair log10e = floatPairConstant(x, std::numbers::log10e, 1.098319650216765e-17);
  FloatPair product = multiply(preciseLog(x), log10e);
  return withSpecialCases(x, product.high + product.low);
}

Term log1p(Term x) {
  Term sum = 1 + x;
  Term lost = x - (sum - 1);
  return select(sum == 1, x, correctedLog(sum, lost / sum));
}

Term asinh(Term x) {
  Term a = abs(x);
  return copySign(inverseHyperbolic(a, a + a * a / (1 + sqrt(multiplyAdd(a, a, 1)))), x);
}

Term acosh(Term x) {
  Term t = x - 1;
  return select(x < 1, kNaN, inverseHyperbolic(x, t + sqrt(multiplyAdd(t, t, t + t))));
}

Term atanh(Term x) {
  Term a = abs(x);
  return select(a > 1, kNaN, copySign(0.5 * log1p((a + a) / (1 - a)), x));
}

} // namespace tegula::formula
