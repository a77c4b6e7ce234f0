#include "compiler/import/builder/conversion.h"

#include "compiler/import/builder/graph_builder.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

#include <cmath>
#include <limits>

using namespace mlir;

namespace tegula::building {
namespace {

template <typename Op>
Scalar emit(Scalar number, Type type) {
  return {number.builder, Op::create(*number.builder, storageType(type), number.value), type};
}

Scalar integerToInteger(Scalar number, Type type) {
  if (number.type.isIndex() || type.isIndex())
    return number.is(kSigned) ? emit<arith::IndexCastOp>(number, type)
                              : emit<arith::IndexCastUIOp>(number, type);
  if (bitWidth(type) == bitWidth(number.type))
    return {number.builder, number.value, type};
  if (bitWidth(type) < bitWidth(number.type))
    return emit<arith::TruncIOp>(number, type);
  return number.is(kSigned) ? emit<arith::ExtSIOp>(number, type)
                            : emit<arith::ExtUIOp>(number, type);
}

Scalar integerToFloat(Scalar number, Type type) {
  if (number.type.isIndex())
    number = integerToInteger(number, number.builder->getI64Type());
  return number.is(kSigned) ? emit<arith::SIToFPOp>(number, type)
                            : emit<arith::UIToFPOp>(number, type);
}

/// Neither of two narrow floats need hold the other's values, but f32 holds those of both.
Scalar floatToFloat(Scalar number, Type type) {
  if (bitWidth(type) >= 32 && bitWidth(type) > bitWidth(number.type))
    return emit<arith::ExtFOp>(number, type);
  return emit<arith::TruncFOp>(widen(number), type);
}

Scalar floatToInteger(Scalar number, Type type) {
  GraphBuilder &builder = *number.builder;
  unsigned width = bitWidth(type);
  bool isSigned = hasKind(type, kSigned);
  double end = std::ldexp(1.0, static_cast<int>(isSigned ? width - 1 : width));

  // The bounds are powers of two, which are exact where the largest integer is not.
  number = widen(number);
  Scalar lowest = number.constant(isSigned ? -end : 0);
  if (width <= 16) {
    // Here the largest integer is exact too, and each bound takes one instruction.
    Scalar highest = number.constant(end - 1);
    Scalar within = select(number > lowest, number, lowest);
    within = select(within < highest, within, highest);
    if (isSigned)
      within = select(notEqual(number, number), number.constant(0), within);
    return convert(emit<arith::FPToSIOp>(within, builder.getI32Type()), type);
  }
  Scalar isTooLarge = number >= number.constant(end);
  Scalar safe = select(number < lowest, lowest, number);
  safe = select(number < number.constant(end), safe, number.constant(0));

  Type machine = builder.getIntegerType(width <= 32 ? 32 : 64);
  Scalar integer = isSigned || width < 32 ? emit<arith::FPToSIOp>(safe, machine)
                                          : emit<arith::FPToUIOp>(safe, machine);
  integer = convert(integer, type);
  APInt largest = isSigned ? APInt::getSignedMaxValue(width) : APInt::getMaxValue(width);
  return select(isTooLarge, integer.bits(largest), integer);
}

/// Rounds to nearest, ties to even, leaving the low `dropped` bits zero.
Scalar roundBits(Scalar bits, unsigned dropped) {
  uint64_t lastKept = uint64_t{1} << dropped;
  Scalar isOdd = (bits >> dropped) & bits.bits(1);
  Scalar bias = isOdd + bits.bits((lastKept / 2) - 1);
  return (bits + bias) & bits.bits(~(lastKept - 1));
}

} // namespace

Scalar convert(Scalar number, Type type) {
  if (number.type == type)
    return number;
  if (hasKind(type, kComplex)) {
    Scalar real = convert(realPart(number), partType(type));
    return makeComplex(real, number.is(kComplex) ? convert(imaginaryPart(number), real.type)
                                                 : real.constant(0));
  }
  if (number.is(kComplex))
    return convert(realPart(number), type);
  if (hasKind(type, kBoolean)) {
    Scalar wide = widen(number);
    return notEqual(wide, wide.constant(0));
  }
  if (number.is(kFloat))
    return hasKind(type, kFloat) ? floatToFloat(number, type) : floatToInteger(number, type);
  return hasKind(type, kFloat) ? integerToFloat(number, type) : integerToInteger(number, type);
}

Scalar widen(Scalar number) {
  return convert(number, widenedType(number.type));
}

Scalar bitcast(Scalar number, Type type) {
  if (number.value.getType() == storageType(type))
    return {number.builder, number.value, type};
  if (number.type.isIndex() || type.isIndex())
    return convert(number, type);
  return emit<arith::BitcastOp>(number, type);
}

Size toIndex(Scalar integer) {
  if (integer.is(kUnsigned) && bitWidth(integer.type) == 64)
    integer = minimum(integer, integer.bits(std::numeric_limits<int64_t>::max()));
  return {*integer.builder, convert(integer, integer.builder->getIndexType()).value};
}

Scalar totalOrderKey(Scalar number) {
  number = widen(number);
  unsigned width = bitWidth(number.type);
  Scalar bits = bitcast(number, number.builder->getIntegerType(width));
  Scalar negative = bits >> (width - 1);
  return bits ^ (negative & bits.bits(APInt::getSignedMaxValue(width)));
}

Scalar reducePrecision(Scalar number, int64_t exponentBits, int64_t mantissaBits) {
  unsigned width = bitWidth(number.type);
  if (width < 16)
    return convert(reducePrecision(widen(number), exponentBits, mantissaBits), number.type);

  unsigned ownMantissaBits = cast<FloatType>(number.type).getFPMantissaWidth() - 1;
  unsigned ownExponentBits = width - 1 - ownMantissaBits;
  Scalar bits = bitcast(number, number.builder->getIntegerType(width, /*isSigned=*/false));
  if (mantissaBits < ownMantissaBits)
    bits = roundBits(bits, ownMantissaBits - static_cast<unsigned>(mantissaBits));

  if (exponentBits < ownExponentBits) {
    auto exponentOf = [&](uint64_t biased) { return bits.bits(biased << ownMantissaBits); };
    uint64_t ownBias = (uint64_t{1} << (ownExponentBits - 1)) - 1;
    uint64_t bias = (uint64_t{1} << (exponentBits - 1)) - 1;
    Scalar allOnes = exponentOf((2 * ownBias) + 1);
    Scalar exponent = bits & allOnes;
    Scalar sign = bits & bits.bits(APInt::getSignMask(width));
    bits = select(exponent > exponentOf(ownBias + bias), sign | allOnes, bits);
    bits = select(exponent <= exponentOf(ownBias - bias), sign, bits);
  }

  // Without a mantissa there is no NaN.
  Scalar forNaN =
      mantissaBits > 0 ? number : number.constant(std::numeric_limits<double>::infinity());
  return select(notEqual(number, number), forNaN, bitcast(bits, number.type));
}

} // namespace tegula::building
