// The gamma function's family. Each has an asymptotic series for large arguments, a recurrence that
// makes an argument larger, and a reflection that makes it positive.
#include "compiler/import/stablehlo/special/coefficients.h"
#include "compiler/import/stablehlo/special/functions.h"

#include <array>
#include <cmath>
#include <numbers>

using namespace mlir;
using namespace tegula::formula;

namespace tegula::special {
namespace {

using std::numbers::pi;

/// The steps of the recurrence after which the series below are exact in f64.
constexpr int kShift = 10;

/// The Bernoulli numbers B2, B4, B6 and so on.
constexpr std::array kBernoulli = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,    5.0 / 66,
                                   -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798};

Term isInteger(Term x) {
  return floor(x) == x;
}

Term isOdd(Term integer) {
  return !isInteger(integer * 0.5);
}

/// pi x without its whole half turns, which are removed before anything is rounded.
Term reducedAngle(Term x) {
  return pi * (x - roundEven(x));
}

Term logGammaOfPositive(Term x) {
  // Below 3 the argument moves up to near 2, so that the zeros at 1 and 2 are exact.
  Term t = x - select(x < 0.5, 0, select(x < 1.5, 1, constantLike(x, 2)));
  Term steps = select(x < 0.5, x * (x + 1), select(x < 1.5, x, 1));
  Term logarithm = log(select(x < 3, steps, x));
  Term small = t * evaluate(kLogGammaNearTwo, t) - logarithm;

  Term correction = evaluate(kStirlingCorrection, 1 / (x * x)) / x + (std::log(2 * pi) - 1) / 2;
  return select(x < 3, small, (x - 0.5) * (logarithm - 1) + correction);
}

Term digammaOfPositive(Term x) {
  Term shifted = x + kShift;
  Term inverseSquare = 1 / (shifted * shifted);
  Term series = constantLike(x, 0);
  for (int k = kBernoulli.size(); k > 0; --k)
    series = (series + kBernoulli[k - 1] / (2 * k)) * inverseSquare;

  Term sum = series + 0.5 / shifted;
  for (int k = kShift - 1; k >= 0; --k)
    sum = sum + 1 / (x + k);
  return log(shifted) - sum;
}

/// The first terms, and Euler and Maclaurin's formula for the rest. For a positive q.
Term zetaBySummation(Term s, Term q) {
  Term shifted = q + kShift;
  Term series = constantLike(s, 0);
  for (int k = kBernoulli.size(); k > 0; --k) {
    Term growth = (s + (2 * k - 1)) * (s + 2 * k) / (shifted * shifted);
    series = kBernoulli[k - 1] / std::tgamma(2 * k + 1) + growth * series;
  }

  Term power = shifted.apply<math::PowFOp>(1 - s);
  Term rest = power * (1 / (s - 1) + (0.5 + s / shifted * series) / shifted);
  Term sum = select(power == 0, 0, rest);
  for (int k = kShift - 1; k >= 0; --k)
    sum = sum + (q + k).apply<math::PowFOp>(-s);
  return sum;
}

} // namespace

Term logGamma(Term x) {
  // gamma(-a) = -pi / (a sin(pi a) gamma(a))
  Term a = abs(x);
  Term positive = logGammaOfPositive(a);
  Term sine = abs(reducedAngle(a).apply<math::SinOp>());
  Term reflected = log(pi / (a * sine)) - positive;
  return select(isInfinite(x), kInfinity, select(x < -0x1p-60, reflected, positive));
}

Term digamma(Term x) {
  // digamma(x) = digamma(1 - x) - pi / tan(pi x)
  Term value = digammaOfPositive(select(x < 0, 1 - x, x));
  Term reflected = value - pi / reducedAngle(x).apply<math::TanOp>();
  return select((x <= 0) & isInteger(x), kNaN, select(x < 0, reflected, value));
}

Term polygamma(Term order, Term x) {
  Term factorial = logGammaOfPositive(order + 1).apply<math::ExpOp>();
  Term value = select(isOdd(order), factorial, -factorial) * zeta(order + 1, x);
  return select(order == 0, digamma(x), select((order > 0) & isInteger(order), value, kNaN));
}

Term zeta(Term s, Term q) {
  // For a negative q, the terms with a negative base are a difference of two more zetas.
  Term positiveTerms = zetaBySummation(s, select(q < 0, q - floor(q), q));
  Term negativeTerms = zetaBySummation(s, floor(q) + 1 - q) - zetaBySummation(s, 1 - q);
  Term sum =
      select(q < 0, positiveTerms + select(isOdd(s), -negativeTerms, negativeTerms), positiveTerms);

  Term atPole = select(isOdd(s), kNaN, constantLike(s, kInfinity));
  sum = select((q <= 0) & isInteger(q), atPole, sum);
  sum = select((s < 1) | ((q <= 0) & !isInteger(s)), kNaN, sum);
  return select(s == 1, kInfinity, sum);
}

} // namespace tegula::special
