#include "compiler/kernel/math/narrow_floats.h"

#include "compiler/ir/dialect/kernel_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <cmath>

using namespace mlir;

namespace tegula::formula {
namespace {

constexpr int kF32FractionBits = 23;
constexpr int kF32Bias = 127;
constexpr int64_t kF32SignBit = 0x80000000;
constexpr int64_t kF32QuietBit = 0x00400000;

/// The layout of a narrow float. A code is a number's bits, read as an unsigned integer.
struct Format {
  explicit Format(Type element)
      : semantics(cast<FloatType>(element).getFloatSemantics()),
        width(static_cast<int>(APFloat::semanticsSizeInBits(semantics))),
        fractionBits(static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1),
        lowestExponent(APFloat::semanticsMinExponent(semantics)) {}

  static int64_t codeOf(const APFloat &number) {
    return static_cast<int64_t>(number.bitcastToAPInt().getZExtValue());
  }

  int64_t signBit() const { return int64_t{1} << (width - 1); }
  int64_t largestCode() const { return codeOf(APFloat::getLargest(semantics)); }
  int64_t nanCode() const { return codeOf(APFloat::getQNaN(semantics)); }
  bool hasNaN() const { return APFloat::semanticsHasNaN(semantics); }
  bool hasInfinity() const { return APFloat::semanticsHasInf(semantics); }

  /// The "FNUZ" formats have one zero, and one NaN in the place of the other.
  bool hasNaNForMinusZero() const { return hasNaN() && nanCode() == signBit(); }
  /// f8E8M0FNU has no sign, no fraction and no zero.
  bool isOnlyExponent() const { return fractionBits == 0; }
  /// bf16 is the upper half of an f32.
  bool isPrefixOfF32() const { return lowestExponent == 1 - kF32Bias; }

  int droppedBits() const { return kF32FractionBits - fractionBits; }
  /// What is added to a code, once it is lined up with f32's fields, to correct its bias.
  int64_t biasDifference() const {
    return int64_t{kF32Bias - 1 + lowestExponent} << kF32FractionBits;
  }

  const llvm::fltSemantics &semantics;
  int width;
  int fractionBits;
  int lowestExponent;
};

Term decodeExponent(Term code) {
  Term bits = select(code == 0, kF32QuietBit, code << kF32FractionBits);
  return select(code == 0xff, kNaN, fromBits(bits));
}

Term decode(Term code, const Format &format) {
  Term magnitudeCode = code & (format.signBit() - 1);
  Term normal = fromBits((magnitudeCode << format.droppedBits()) + format.biasDifference());
  Term denormal = convert(magnitudeCode, normal.elementType()) *
                  std::ldexp(1.0, format.lowestExponent - format.fractionBits);

  Term magnitude = select(magnitudeCode < (1 << format.fractionBits), denormal, normal);
  if (format.hasNaNForMinusZero())
    magnitude = select(code == format.signBit(), kNaN, magnitude);
  else if (format.hasNaN())
    magnitude = select(magnitudeCode > format.largestCode(), kNaN, magnitude);
  if (format.hasInfinity())
    magnitude = select(magnitudeCode == format.largestCode() + 1, kInfinity, magnitude);

  return fromBits(toBits(magnitude) | ((code << (32 - format.width)) & kF32SignBit));
}

/// Drops the lowest `count` bits, rounding to nearest, ties to even.
Term roundOffBits(Term bits, int count) {
  Term lastKeptBit = shiftRightUnsigned(bits, count) & 1;
  return shiftRightUnsigned(bits + ((1 << (count - 1)) - 1) + lastKeptBit, count);
}

Term encodeExponent(Term x) {
  Term nearest = shiftRightUnsigned(toBits(x) + kF32QuietBit, kF32FractionBits);
  return select(x > 0, select(x < 0x1.8p-127, 0, nearest), 0xff);
}

Term encodePrefix(Term x, const Format &format) {
  Term quietNaN = shiftRightUnsigned(toBits(x) | kF32QuietBit, format.droppedBits());
  return select(isNaN(x), quietNaN, roundOffBits(toBits(x), format.droppedBits()));
}

Term encode(Term x, const Format &format) {
  // A denormal is rounded by adding a float whose last bit is worth the smallest denormal.
  Term magnitude = abs(x);
  Term shifter = constantLike(x, std::ldexp(1.0, format.lowestExponent + format.droppedBits()));
  Term denormal = toBits(magnitude + shifter) - toBits(shifter);
  Term normal = roundOffBits(toBits(magnitude) - format.biasDifference(), format.droppedBits());
  Term code = select(magnitude < std::ldexp(1.0, format.lowestExponent), denormal, normal);

  // The code after the largest number is infinity where there is one, and otherwise NaN.
  code = atMost(code, format.largestCode() + (format.hasNaN() ? 1 : 0));
  Term sign = shiftRightUnsigned(toBits(x) & kF32SignBit, 32 - format.width);
  if (format.hasNaNForMinusZero())
    return select(code == 0, code, code | sign);
  if (!format.hasNaN())
    return select(isNaN(x), sign ^ format.signBit(), code | sign);
  return select(isNaN(x), format.nanCode(), code) | sign;
}

/// An f64 as the neighbouring f32 whose last bit is set, unless it is an f32 already. That bit
/// tells a second rounding that the number was not a tie.
Term roundToOddF32(Term x) {
  Term nearest = convert(x, x.builder().getF32Type());
  Term back = convert(nearest, x.elementType());
  Term towardZero = select(abs(back) > abs(x), toBits(nearest) - 1, toBits(nearest));
  return fromBits(select(back == x, towardZero, towardZero | 1));
}

/// The pair that `roundToNarrow` has just taken a bf16 from, if it has. Its lower half is zero.
Value pairOf(Value narrow) {
  Value pair;
  auto upperHalf = m_Op<arith::ShRUIOp>(matchers::m_Any(&pair), matchers::m_Any());
  bool isHalf = matchPattern(narrow, m_Op<arith::BitcastOp>(m_Op<arith::TruncIOp>(upperHalf)));
  return isHalf && pair.getDefiningOp<tg::RoundPairOp>() ? pair : nullptr;
}

} // namespace

bool isNarrowFloat(Type type) {
  auto element = dyn_cast<FloatType>(getElementTypeOrSelf(type));
  return element && element.getWidth() < 32;
}

Term widenToF32(Term narrow, const Machine &machine) {
  Builder &builder = narrow.builder();
  if (narrow.elementType().isF16() && machine.hasHalfConversion)
    return convert(narrow, builder.getF32Type());
  if (Value pair = pairOf(narrow.value()))
    return fromBits(narrow.with(pair));

  Format format(narrow.elementType());
  Term code = narrow.with(arith::ExtUIOp::create(builder, narrow.typeWith(builder.getI32Type()),
                                                 toBits(narrow).value()));
  if (format.isOnlyExponent())
    return decodeExponent(code);
  if (format.isPrefixOfF32())
    return fromBits(code << format.droppedBits());
  Term decoded = decode(code, format);
  if (narrow.elementType().isF16() && machine.device == Device::Vulkan &&
      !narrow.value().getDefiningOp<arith::ConstantOp>())
    return decoded.with(tg::WidenHalfOp::create(builder, code.value(), decoded.value()));
  return decoded;
}

Term roundAsHalf(Term x) {
  Format format(x.builder().getF16Type());
  Term magnitude = abs(x);
  Term shifter = constantLike(x, std::ldexp(1.0, format.lowestExponent + format.droppedBits()));
  Term normal =
      fromBits(roundOffBits(toBits(magnitude), format.droppedBits()) << format.droppedBits());
  Term finite = select(magnitude < std::ldexp(1.0, format.lowestExponent),
                       (magnitude + shifter) - shifter, normal);

  // From halfway past the largest number on, it is infinity. A NaN stays one.
  constexpr double kOverflow = 65520;
  Term rounded = select(magnitude < kOverflow, finite, magnitude + kInfinity);
  return fromBits(toBits(rounded) | (toBits(x) & kF32SignBit));
}

Term roundToNarrow(Term wide, FloatType element, const Machine &machine) {
  Builder &builder = wide.builder();
  Term x = wide.bitWidth() == 64 ? roundToOddF32(wide) : wide;
  if (element.isF16() && machine.hasHalfConversion)
    return convert(x, element);

  Format format(element);
  if (element.isBF16() && machine.device == Device::Cuda) {
    // In the upper half, it is the same number as an f32 again, as it is mostly wanted next.
    Term pair =
        x.with(tg::RoundPairOp::create(builder, element, constantLike(x, 0).value(), x.value()));
    Term bits = convert(shiftRightUnsigned(pair, format.width), builder.getI16Type());
    return x.with(arith::BitcastOp::create(builder, element, bits.value()));
  }

  Term code = format.isOnlyExponent()  ? encodeExponent(x)
              : format.isPrefixOfF32() ? encodePrefix(x, format)
                                       : encode(x, format);
  Term bits = convert(code, builder.getIntegerType(format.width));
  return x.with(arith::BitcastOp::create(builder, x.typeWith(element), bits.value()));
}

} // namespace tegula::formula
