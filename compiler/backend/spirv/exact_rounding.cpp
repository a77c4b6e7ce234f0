#include "compiler/backend/spirv/exact_rounding.h"

#include "compiler/ir/dialect/formula.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <cmath>

using namespace mlir;

namespace tegula::spirv {
namespace {

using formula::Term;

/// The bits that one guess in f32 adds to a result. They are few enough for it to be off by less
/// than 1, however its operations round.
constexpr int kDigitBits = 14;

/// The fields of a float, as integers of its width.
struct Fields {
  explicit Fields(Term x)
      : fractionBits(x.fractionBits()), bias(x.exponentBias()), one(int64_t{1} << fractionBits),
        infinity(((2 * bias) + 1) << fractionBits), bits(toBits(x)),
        magnitude(bits & (infinity | (one - 1))), significand(bits), exponent(bits) {
    Term leadingZeros = magnitude.apply<math::CountLeadingZerosOp>();
    Term shift = atLeast(leadingZeros - (x.bitWidth() - 1 - fractionBits), 0);
    significand = ((magnitude << shift) & (one - 1)) | one;
    exponent = atLeast(magnitude >> fractionBits, 1) - shift - bias;
  }

  int64_t quietNaN() const { return infinity | (one / 2); }
  Term sign() const { return bits ^ magnitude; }

  int fractionBits;
  int64_t bias;
  /// The significand of 1, and the bits of infinity.
  int64_t one;
  int64_t infinity;
  Term bits;
  Term magnitude;
  /// Of a finite number other than zero, denormal or not: from `one` up to twice that.
  Term significand;
  Term exponent;
};

/// An integer times 2^exponent, roughly, as f32.
Term roughly(Term integer, int exponent) {
  return convert(integer, integer.builder().getF32Type()) * std::ldexp(1.0, exponent);
}

Term nearestInteger(Term guess, Term model) {
  return convert(convert(roundEven(guess), guess.builder().getI32Type()), model.elementType());
}

/// Newton's method from the best line, for x in [1, 2].
Term roughReciprocal(Term x) {
  Term y = (24.0 / 17) - x * (8.0 / 17);
  for (int step = 0; step < 3; ++step)
    y = y * (2 - x * y);
  return y;
}

/// Newton's method from a line that is within a tenth, for x in [1, 4].
Term roughReciprocalRoot(Term x) {
  Term y = 1.066 - x * 0.152;
  for (int step = 0; step < 3; ++step)
    y = y * (1.5 - x * 0.5 * y * y);
  return y;
}

/// The bits of the float nearest to a number in [1, 2) times 2^exponent. `digits` has `places` bits
/// after its point and is less than 1 off, to the side that the sign of `remainder` tells.
Term roundToFloat(const Fields &format, Term digits, int places, Term remainder, Term exponent) {
  // One more bit, set unless the digits are exact, keeps a near tie from looking like a tie.
  Term marked = (digits << 1) + clamp(remainder, -1, 1);
  Term biased = exponent + format.bias;
  Term dropped = atMost(atLeast(1 - biased, 0) + (places + 1 - format.fractionBits), places + 3);

  Term isOdd = (marked >> dropped) & 1;
  Term rounded = (marked + (1 << (dropped - 1)) - 1 + isOdd) >> dropped;
  Term finite = (atLeast(biased - 1, 0) << format.fractionBits) + rounded;
  return select(exponent > format.bias, format.infinity, finite);
}

// In both functions a product may wrap, but the remainder that it leaves is small, and so exact.

Term divide(Term dividend, Term divisor) {
  Fields top(dividend);
  Fields bottom(divisor);
  Term isBelowOne = top.significand < bottom.significand;
  Term exponent = top.exponent - bottom.exponent;
  exponent = select(isBelowOne, exponent - 1, exponent);

  Term reciprocal = roughReciprocal(roughly(bottom.significand, -top.fractionBits));
  Term remainder = select(isBelowOne, top.significand << 1, top.significand);
  Term digits = constantLike(remainder, 0);
  int places = 0;
  while (places <= top.fractionBits) {
    int count = std::min(kDigitBits, top.fractionBits + 1 - places);
    Term digit = nearestInteger(roughly(remainder, count - top.fractionBits) * reciprocal, digits);
    remainder = (remainder << count) - digit * bottom.significand;
    digits = (digits << count) + digit;
    places += count;
  }

  Term isZero = (top.magnitude == 0) | (bottom.magnitude == top.infinity);
  Term isInfinite = (top.magnitude == top.infinity) | (bottom.magnitude == 0);
  Term isNaN = (atLeast(top.magnitude, bottom.magnitude) > top.infinity) | (isZero & isInfinite);
  Term bits = roundToFloat(top, digits, places, remainder, exponent);
  bits = select(isZero, 0, select(isInfinite, top.infinity, bits));
  return fromBits(select(isNaN, top.quietNaN(), bits + (top.sign() ^ bottom.sign())));
}

Term squareRoot(Term x) {
  Fields square(x);
  Term significand = square.significand << (square.exponent & 1);
  auto remainderOf = [&](Term digits, int places) {
    int shift = (2 * places) - square.fractionBits;
    return (shift < 0 ? significand >> -shift : significand << shift) - digits * digits;
  };

  // The first guess is the longest, because Newton's method can only double the bits that it has.
  Term roughSquare = roughly(significand, -square.fractionBits);
  Term reciprocal = roughReciprocalRoot(roughSquare);
  int places = kDigitBits + 2;
  Term digits = nearestInteger(roughSquare * reciprocal * (1 << places), significand);
  while (places <= square.fractionBits) {
    int count = std::min(kDigitBits, square.fractionBits + 1 - places);
    Term guess = roughly(remainderOf(digits, places), count - places - 1) * reciprocal;
    digits = (digits << count) + nearestInteger(guess, digits);
    places += count;
  }

  Term bits =
      roundToFloat(square, digits, places, remainderOf(digits, places), square.exponent >> 1);
  bits = select(square.magnitude >= square.infinity, square.bits, bits);
  bits = select(square.bits < 0, square.quietNaN(), bits);
  return fromBits(select(square.magnitude == 0, square.bits, bits));
}

} // namespace

void expandDivisionsAndRoots(func::FuncOp kernel) {
  kernel.walk([](Operation *op) {
    if (!isa<arith::DivFOp, math::SqrtOp>(op) ||
        !isa<Float32Type, Float64Type>(op->getResult(0).getType()))
      return;
    formula::Builder builder(op->getLoc(), OpBuilder(op));
    Term first(builder, op->getOperand(0));
    Term result =
        isa<math::SqrtOp>(op) ? squareRoot(first) : divide(first, first.with(op->getOperand(1)));
    op->getResult(0).replaceAllUsesWith(result.value());
    op->erase();
  });
}

} // namespace tegula::spirv
