#include "compiler/kernel/math/float_pair.h"

#include <cmath>

namespace tegula::formula {
namespace {

/// Two halves so short that the product of any two is exact (Veltkamp).
FloatPair split(Term x) {
  Term scaled = x * ((int64_t{1} << (x.fractionBits() / 2 + 1)) + 1);
  Term high = scaled - (scaled - x);
  return {high, x - high};
}

FloatPair productOfHalves(Term x, Term y) {
  Term product = x * y;
  auto [xHigh, xLow] = split(x);
  auto [yHigh, yLow] = split(y);
  return {product, xHigh * yHigh - product + xHigh * yLow + xLow * yHigh + xLow * yLow};
}

} // namespace

FloatPair exactSum(Term x, Term y) {
  Term sum = x + y;
  Term keptOfY = sum - x;
  Term keptOfX = sum - keptOfY;
  return {sum, (x - keptOfX) + (y - keptOfY)};
}

FloatPair exactOrderedSum(Term larger, Term smaller) {
  Term sum = larger + smaller;
  return {sum, smaller - (sum - larger)};
}

FloatPair exactProduct(Term x, Term y) {
  if (!x.builder().fusesMultiplyAdd())
    return productOfHalves(x, y);
  Term product = x * y;
  return {product, multiplyAdd(x, y, -product)};
}

Term residual(Term minuend, Term x, Term y) {
  if (x.builder().fusesMultiplyAdd())
    return multiplyAdd(-x, y, minuend);

  FloatPair product = exactProduct(x, y);
  return minuend - product.high - product.low;
}

Term unroundedMultiplyAdd(Term x, Term y, Term addend) {
  // Both factors lose or gain a power of two, so that splitting the larger one cannot overflow.
  double large = std::ldexp(1.0, x.exponentBias() - x.fractionBits());
  double shrink = std::ldexp(1.0, -x.fractionBits());
  Term scale =
      select(abs(x) > large, shrink, select(abs(y) > large, 1 / shrink, constantLike(x, 1)));
  FloatPair product = productOfHalves(x * scale, y / scale);

  FloatPair sum = exactSum(product.high, addend);
  Term correction = sum.low + product.low;
  Term plain = select(isFinite(x) & isFinite(y) & !isFinite(addend), addend, x * y + addend);
  return select(isFinite(correction) & (correction != 0), sum.high + correction, plain);
}

FloatPair add(FloatPair x, FloatPair y) {
  FloatPair sum = exactSum(x.high, y.high);
  return exactOrderedSum(sum.high, sum.low + (x.low + y.low));
}

FloatPair multiply(FloatPair x, FloatPair y) {
  FloatPair product = exactProduct(x.high, y.high);
  return {product.high, multiplyAdd(x.high, y.low, multiplyAdd(x.low, y.high, product.low))};
}

FloatPair floatPairConstant(Term model, double high, double low) {
  double kept = model.bitWidth() == 64 ? high : static_cast<float>(high);
  return {constantLike(model, kept), constantLike(model, (high - kept) + low)};
}

} // namespace tegula::formula
