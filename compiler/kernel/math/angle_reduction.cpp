// Taking multiples of pi / 2 out of an angle.
//
// An f64 can lie within 2^-61 of such a multiple, so the subtraction needs far more bits of pi than
// the type has. Three parts of it serve everyday angles (Cody and Waite). A huge angle is an
// integer times a large power of two, and in its product with 2 / pi the early bits of that
// constant give only whole turns. So a short window of the bits is enough, placed by the exponent
// (Payne and Hanek).
#include "compiler/kernel/math/coefficients.h"
#include "compiler/kernel/math/functions.h"

#include <llvm/ADT/bit.h>

#include <cmath>

namespace tegula::formula {
namespace {

/// Long integers are lists of limbs, most significant first. A limb has half the bits of the
/// float, so that a product of two fits in a lane.
using Limbs = llvm::SmallVector<Term>;

constexpr int kWindowLimbs = 6;
/// The zeros before the point of 2 / pi, into which the window of a smaller angle reaches.
constexpr int kLeadingZeroBits = 32;

int limbBits(Term model) {
  return model.bitWidth() / 2;
}

int64_t limbMask(Term model) {
  return (int64_t{1} << limbBits(model)) - 1;
}

ReducedAngle reduceModerateAngle(Term angle) {
  FloatPair halfPi = floatPairConstant(angle, kHalfPi, kHalfPiLow);
  double thirdWord = angle.bitWidth() == 64 ? -1.4973849048591698e-33 : -1.7151244994428829e-15;

  // Adding the shifter rounds to an integer, and leaves that in the low bits of the sum.
  double shifter = std::ldexp(1.5, angle.fractionBits());
  Term shifted = multiplyAdd(angle, 1 / kHalfPi, shifter);
  Term n = shifted - shifter;

  FloatPair second = exactProduct(-n, halfPi.low);
  FloatPair sum = exactSum(residual(angle, n, halfPi.high), second.high);
  Term low = sum.low + multiplyAdd(n, -thirdWord, second.low);
  return {toBits(shifted), exactOrderedSum(sum.high, low)};
}

/// Limb number `index` of 2 / pi with its leading zeros.
Term tableLimb(Term model, int index) {
  int firstBit = index * limbBits(model) - kLeadingZeroBits;
  if (firstBit < 0 || firstBit / 32 >= std::ssize(kTwoOverPiBits))
    return constantLike(model, 0);
  int64_t bits = kTwoOverPiBits[firstBit / 32];
  return constantLike(model, (bits >> (32 - limbBits(model) - firstBit % 32)) & limbMask(model));
}

/// The window that starts `firstBit` bits into the table. Lanes differ and the table is not in
/// memory, so it is shifted by each power of two in turn, in the lanes that have that bit.
Limbs windowAt(Term firstBit, int largestFirstBit) {
  int bits = limbBits(firstBit);
  int positions = static_cast<int>(llvm::NextPowerOf2(largestFirstBit / bits));
  Limbs limbs;
  for (int index = 0; index < positions + kWindowLimbs; ++index)
    limbs.push_back(tableLimb(firstBit, index));

  for (int distance = positions / 2; distance > 0; distance /= 2) {
    Term moves = (firstBit & (distance * bits)) != 0;
    for (int index = 0; index < distance + kWindowLimbs; ++index)
      limbs[index] = select(moves, limbs[index + distance], limbs[index]);
  }

  Limbs window;
  Term shift = bits - (firstBit & (bits - 1));
  for (int index = 0; index < kWindowLimbs; ++index) {
    Term pair = (limbs[index] << bits) | limbs[index + 1];
    window.push_back(shiftRightUnsigned(pair, shift) & limbMask(firstBit));
  }
  return window;
}

/// The product with an integer of two limbs, without the limbs that overflow.
Limbs multiplyWrapping(const Limbs &window, Term factor) {
  int bits = limbBits(factor);
  int64_t mask = limbMask(factor);
  Term factorLimbs[] = {factor & mask, shiftRightUnsigned(factor, bits)};

  Limbs product(kWindowLimbs, constantLike(factor, 0));
  for (int place = 0; place < 2; ++place) {
    Term carry = constantLike(factor, 0);
    for (int index = kWindowLimbs - 1 - place; index >= 0; --index) {
      Term sum = window[index + place] * factorLimbs[place] + product[index] + carry;
      product[index] = sum & mask;
      carry = shiftRightUnsigned(sum, bits);
    }
  }
  return product;
}

ReducedAngle reduceHugeAngle(Term angle) {
  int fractionBits = angle.fractionBits();
  int64_t leadingOne = int64_t{1} << fractionBits;
  Term significand = (toBits(angle) & (leadingOne - 1)) | leadingOne;
  Term biasedExponent = shiftRightUnsigned(toBits(angle), fractionBits);

  // The window is placed so that the product has two bits before its point: the quadrant.
  int offset = kLeadingZeroBits - 2 - angle.exponentBias() - fractionBits;
  Limbs window = windowAt(biasedExponent + offset, 2 * angle.exponentBias() + offset);
  Limbs product = multiplyWrapping(window, significand);

  int bits = limbBits(angle);
  Term quadrant = (product[0] + (int64_t{1} << (bits - 3))) >> (bits - 2);
  product[0] = product[0] - (quadrant << (bits - 2));

  Term zero = constantLike(angle, 0);
  FloatPair fraction = {zero, zero};
  for (int index = 0; index < kWindowLimbs; ++index) {
    Term limb = convert(product[index], angle.elementType());
    fraction = add(fraction, {limb * std::ldexp(1.0, 2 - bits * (index + 1)), zero});
  }
  return {quadrant, multiply(fraction, floatPairConstant(angle, kHalfPi, kHalfPiLow))};
}

} // namespace

ReducedAngle reduceAngle(Term angle) {
  auto flatten = [](ReducedAngle reduced) -> Terms {
    return {reduced.quadrant, reduced.remainder.high, reduced.remainder.low};
  };

  Term isHuge = (angle > (angle.bitWidth() == 64 ? 0x1p40 : 0x1p17)) & (angle < kInfinity);
  Terms reduced = replaceRarely(isHuge, flatten(reduceModerateAngle(angle)), [&] {
    return callRoutine("math.reduce_huge_angle", Frequency::Rare, {angle},
                       [&](const Terms &x) { return flatten(reduceHugeAngle(x[0])); });
  });
  return {reduced[0], {reduced[1], reduced[2]}};
}

} // namespace tegula::formula
