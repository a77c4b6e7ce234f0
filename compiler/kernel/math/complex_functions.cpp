#include "compiler/kernel/math/complex_functions.h"

#include "compiler/kernel/math/float_pair.h"

#include <mlir/Dialect/Math/IR/Math.h>

#include <cmath>

using namespace mlir;

namespace tegula::formula {
namespace {

Complex select(Term condition, Complex ifTrue, Complex ifFalse) {
  return {select(condition, ifTrue.re, ifFalse.re), select(condition, ifTrue.im, ifFalse.im)};
}

Complex constantLike(Complex model, double re, double im) {
  return {constantLike(model.re, re), constantLike(model.re, im)};
}

Complex operator*(Complex z, Term factor) {
  return {z.re * factor, z.im * factor};
}

Complex timesI(Complex z) {
  return {-z.im, z.re};
}

Complex overI(Complex z) {
  return {z.im, -z.re};
}

Term isZero(Complex z) {
  return (z.re == 0) & (z.im == 0);
}

Term isInfinite(Complex z) {
  return isInfinite(z.re) | isInfinite(z.im);
}

Term isFinite(Complex z) {
  return isFinite(z.re) & isFinite(z.im);
}

/// The direction of an infinite number, with parts of 0 and 1.
Complex directionOfInfinity(Complex z) {
  auto unit = [](Term x) { return copySign(select(isInfinite(x), 1, constantLike(x, 0)), x); };
  return {unit(z.re), unit(z.im)};
}

/// The magnitudes of the two parts, in order. A NaN is in at least one.
struct Magnitudes {
  explicit Magnitudes(Complex z)
      : larger(select(abs(z.re) < abs(z.im), abs(z.im), abs(z.re))),
        smaller(select(abs(z.re) < abs(z.im), abs(z.re), abs(z.im))) {}

  Term ratio() const { return select(smaller == 0, 0, smaller / larger); }

  Term larger;
  Term smaller;
};

/// z = scaled * root^2, where root is a power of two and |scaled| is far from both ends of the
/// range.
struct Rescaled {
  Complex scaled;
  Term root;
};

Rescaled rescale(Complex z) {
  int exponent = z.re.bitWidth() == 64 ? 300 : 45;
  double threshold = std::ldexp(1.0, exponent);
  Term larger = Magnitudes(z).larger;
  auto choose = [&](double ifLarge) {
    Term otherwise = select(larger < 1 / threshold, 1 / ifLarge, constantLike(larger, 1));
    return select(larger > threshold, ifLarge, otherwise);
  };
  return {z * choose(1 / (threshold * threshold)), choose(threshold)};
}

/// x * exp(exponent), which may be finite where the exponential is not. Zero stays zero.
Term timesExp(Term x, Term exponent) {
  Term isLarge = exponent > 64;
  Term factor = select(isLarge, exponent * 0.5, exponent).apply<math::ExpOp>();
  return select(x == 0, x, select(isLarge, x * factor * factor, x * factor));
}

/// first + x^2 + y^2, which is accurate even where the sum cancels.
Term addSquares(Term first, Term x, Term y) {
  FloatPair squares = add(exactProduct(x, x), exactProduct(y, y));
  return add({first, constantLike(first, 0)}, squares).high;
}

Term logOfAbs(Complex z) {
  Magnitudes parts(z);
  Term nearOne = addSquares(constantLike(z.re, -1), z.re, z.im).apply<math::Log1pOp>() * 0.5;

  Term ratio = parts.ratio();
  Term elsewhere = parts.larger.apply<math::LogOp>() + (ratio * ratio).apply<math::Log1pOp>() * 0.5;
  Term result = select((parts.larger > 0.5) & (parts.larger < 2), nearOne, elsewhere);
  return select(isInfinite(z), kInfinity, result);
}

/// (cosh(x) * even, sinh(x) * odd)
Complex timesHyperbolic(Term x, Term even, Term odd) {
  Complex moderate = {even * x.apply<math::CoshOp>(), odd * x.apply<math::SinhOp>()};
  Complex large = {timesExp(even * 0.5, abs(x)), timesExp(odd * copySign(0.5, x), abs(x))};
  Complex result = select(abs(x) < 64, moderate, large);
  return {result.re, select(x == 0, select(isNaN(odd), x, result.im), result.im)};
}

} // namespace

Complex operator+(Complex z, Complex w) {
  return {z.re + w.re, z.im + w.im};
}

Complex operator-(Complex z, Complex w) {
  return {z.re - w.re, z.im - w.im};
}

Complex operator*(Complex z, Complex w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

/// Smith's method: the divisor is scaled by its larger part instead of being squared.
Complex operator/(Complex z, Complex w) {
  Term isTall = abs(w.re) < abs(w.im);
  Complex top = select(isTall, overI(z), z);
  Complex bottom = select(isTall, overI(w), w);
  Term ratio = bottom.im / bottom.re;
  Term scale = bottom.re + bottom.im * ratio;
  Complex quotient = {(top.re + top.im * ratio) / scale, (top.im - top.re * ratio) / scale};

  // Where that gave no number at all, zeros and infinities may still have a limit.
  Term infinity = constantLike(z.re, kInfinity);
  Complex conjugate = {w.re, -w.im};
  Complex limit = select(isZero(w), z * copySign(infinity, w.re), quotient);
  limit = select(isInfinite(z) & isFinite(w) & !isZero(w),
                 directionOfInfinity(z) * conjugate * infinity, limit);
  limit = select(isFinite(z) & isInfinite(w),
                 z * directionOfInfinity(conjugate) * constantLike(z.re, 0), limit);
  return select(isNaN(quotient.re) & isNaN(quotient.im), limit, quotient);
}

Term abs(Complex z) {
  Magnitudes parts(z);
  Term ratio = parts.ratio();
  // Rounded once, whether or not the target has a fused multiply-add.
  FloatPair one = {constantLike(ratio, 1), constantLike(ratio, 0)};
  Term stretch = sqrt(add(one, exactProduct(ratio, ratio)).high);
  return select(isInfinite(z), kInfinity, parts.larger * stretch);
}

Term angle(Complex z) {
  return z.im.apply<math::Atan2Op>(z.re);
}

Complex sign(Complex z) {
  Complex scaled = rescale(z).scaled;
  Term length = abs(scaled);
  return select(isZero(z), z, {scaled.re / length, scaled.im / length});
}

Complex sqrt(Complex z) {
  // The larger part of the root comes from a sum that cannot cancel, and the other by division.
  auto [scaled, root] = rescale(z);
  Term larger = sqrt((abs(scaled) + abs(scaled.re)) * 0.5) * root;
  Term smaller = select(isZero(z), 0, abs(z.im) / (larger + larger));

  Term isLeft = z.re < 0;
  Complex result = {select(isLeft, smaller, larger),
                    copySign(select(isLeft, larger, smaller), z.im)};
  return select(isInfinite(z.im), {abs(z.im), z.im}, result);
}

Complex rsqrt(Complex z) {
  Complex root = sqrt(z);
  auto [scaled, scaleRoot] = rescale(z);
  Term length = abs(scaled) * scaleRoot;
  Complex result = {root.re / scaleRoot / length, -root.im / scaleRoot / length};

  result = select(isInfinite(z), {constantLike(z.re, 0), copySign(0, -z.im)}, result);
  return select(isZero(z), constantLike(z, kInfinity, kNaN), result);
}

Complex exp(Complex z) {
  Complex result = {timesExp(z.im.apply<math::CosOp>(), z.re),
                    timesExp(z.im.apply<math::SinOp>(), z.re)};

  // An infinite real part decides the magnitude even if the angle is unknown.
  Complex limit = select(z.re < 0, constantLike(z, 0, 0), constantLike(z, kInfinity, kNaN));
  return select(isInfinite(z.re) & !isFinite(z.im), limit, result);
}

Complex expm1(Complex z) {
  // exp(x) cos(y) - 1 = expm1(x) cos(y) - 2 sin(y / 2)^2
  Complex power = exp(z);
  Term halfSine = (z.im * 0.5).apply<math::SinOp>();
  Term nearZero = z.re.apply<math::ExpM1Op>() * z.im.apply<math::CosOp>() - 2 * halfSine * halfSine;
  return {select(abs(z.re) < 1, nearZero, power.re - 1), power.im};
}

Complex log(Complex z) {
  return {logOfAbs(z), angle(z)};
}

Complex log1p(Complex z) {
  // |1 + z|^2 - 1 = 2 x + x^2 + y^2. Left of -1/2, 1 + x is exact and needs no such care.
  Complex sum = {z.re + 1, z.im};
  Term nearZero = addSquares(z.re + z.re, z.re, z.im).apply<math::Log1pOp>() * 0.5;
  Term isNearZero = (z.re > -0.5) & (Magnitudes(z).larger < 2);
  return {select(isNearZero, nearZero, logOfAbs(sum)), angle(sum)};
}

Complex pow(Complex base, Complex exponent) {
  // The product's absolute error becomes the result's relative error, so it is taken in f64.
  auto convertTo = [](Complex z, Type element) -> Complex {
    return {convert(z.re, element), convert(z.im, element)};
  };
  Type f64 = base.re.builder().getF64Type();
  Complex product = log(convertTo(base, f64)) * convertTo(exponent, f64);
  Complex result = convertTo(exp(product), base.re.elementType());

  Term isRealInfinity = (base.re == kInfinity) & (base.im == 0) & (exponent.im == 0);
  Term isOne = (base.re == 1) & (base.im == 0);
  Complex zero = constantLike(base, 0, 0);
  result = select(isRealInfinity & (exponent.re > 0), constantLike(base, kInfinity, 0), result);
  result = select(isRealInfinity & (exponent.re < 0), zero, result);
  result = select(isZero(base) & (exponent.re > 0), zero, result);
  return select(isZero(exponent) | isOne, constantLike(base, 1, 0), result);
}

Complex sin(Complex z) {
  return timesHyperbolic(z.im, z.re.apply<math::SinOp>(), z.re.apply<math::CosOp>());
}

Complex cos(Complex z) {
  return timesHyperbolic(z.im, z.re.apply<math::CosOp>(), -z.re.apply<math::SinOp>());
}

Complex tan(Complex z) {
  return overI(tanh(timesI(z)));
}

Complex tanh(Complex z) {
  // (sinh(x) cosh(x) + i sin(y) cos(y)) / (sinh(x)^2 + cos(y)^2), in which nothing cancels.
  Term sinh = z.re.apply<math::SinhOp>();
  Term cosine = z.im.apply<math::CosOp>();
  Term product = z.im.apply<math::SinOp>() * cosine;
  Term divisor = sinh * sinh + cosine * cosine;
  Complex moderate = {sinh * z.re.apply<math::CoshOp>() / divisor, product / divisor};

  Term vanishing = 4 * product * (-2 * abs(z.re)).apply<math::ExpOp>();
  Complex large = {copySign(1, z.re), select(isInfinite(z.re), copySign(0, product), vanishing)};
  Complex result = select(abs(z.re) > 32, large, moderate);
  return {result.re, select(z.im == 0, z.im, result.im)};
}

Complex atan2(Complex y, Complex x) {
  return overI(log((x + timesI(y)) / sqrt(x * x + y * y)));
}

} // namespace tegula::formula
