#include "compiler/import/builder/scalar.h"

#include "compiler/import/builder/functions.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Quant/IR/QuantTypes.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula::building {
namespace {

Kinds kindOf(Type element) {
  if (auto integer = dyn_cast<IntegerType>(element)) {
    if (integer.getWidth() == 1)
      return kBoolean;
    return integer.isUnsigned() ? kUnsigned : kSigned;
  }
  if (element.isIndex())
    return kSigned;
  if (isa<FloatType>(element))
    return kFloat;
  return isa<ComplexType>(element) ? kComplex : kNoKind;
}

/// One comparison, as each kind of real number spells it.
struct Predicate {
  arith::CmpFPredicate floats;
  arith::CmpIPredicate signedIntegers;
  arith::CmpIPredicate unsignedIntegers;
};

using enum arith::CmpFPredicate;
using enum arith::CmpIPredicate;

Scalar compareReals(Predicate predicate, Scalar left, Scalar right) {
  GraphBuilder &builder = *left.builder;
  if (left.is(kFloat))
    return builder.scalar(
        arith::CmpFOp::create(builder, predicate.floats, left.value, right.value));
  auto integers = left.is(kSigned) ? predicate.signedIntegers : predicate.unsignedIntegers;
  return builder.scalar(arith::CmpIOp::create(builder, integers, left.value, right.value));
}

Scalar order(Predicate predicate, Scalar left, Scalar right) {
  if (!left.is(kComplex))
    return compareReals(predicate, left, right);
  Scalar leftReal = realPart(left);
  Scalar rightReal = realPart(right);
  Scalar leftImaginary = imaginaryPart(left);
  Scalar byImaginary = compareReals(predicate, leftImaginary, imaginaryPart(right));
  Scalar byReal = compareReals(predicate, leftReal, rightReal);
  return select(equal(leftReal, rightReal), byImaginary, byReal);
}

/// The divisor, or 1 where the machine's division would trap.
Scalar safeDivisor(Scalar left, Scalar right) {
  Scalar traps = equal(right, right.bits(0));
  if (left.is(kSigned)) {
    Scalar isLowest = equal(left, left.bits(APInt::getSignedMinValue(bitWidth(left.type))));
    traps = traps | (isLowest & equal(right, right.constant(-1)));
  }
  return select(traps, right.bits(1), right);
}

} // namespace

bool hasKind(Type element, Kinds kinds) {
  return (kindOf(element) & kinds) != 0;
}

Type storageType(Type element) {
  if (auto quantized = dyn_cast<quant::QuantizedType>(element))
    element = quantized.getStorageType();
  if (auto integer = dyn_cast<IntegerType>(element))
    return IntegerType::get(element.getContext(), integer.getWidth());
  return element;
}

Type partType(Type element) {
  auto complex = dyn_cast<ComplexType>(element);
  return complex ? complex.getElementType() : element;
}

unsigned bitWidth(Type element) {
  if (isa<ComplexType>(element))
    return 2 * bitWidth(partType(element));
  return element.isIndex() ? 64 : storageType(element).getIntOrFloatBitWidth();
}

Type widenedType(Type element) {
  bool isNarrow = isa<FloatType>(element) && bitWidth(element) < 32;
  return isNarrow ? Float32Type::get(element.getContext()) : element;
}

Scalar Scalar::constant(double number) const {
  return builder->constant(type, number);
}

Scalar Scalar::bits(const APInt &pattern) const {
  return builder->integer(type, pattern);
}

std::optional<bool> Scalar::truth() const {
  APInt pattern;
  if (!matchPattern(value, m_ConstantInt(&pattern)))
    return std::nullopt;
  return !pattern.isZero();
}

Scalar operator+(Scalar left, Scalar right) {
  if (left.is(kInexact))
    return left.is(kFloat) ? compute<arith::AddFOp>(left, right)
                           : compute<complex::AddOp>(left, right);
  return left.is(kBoolean) ? left | right : compute<arith::AddIOp>(left, right);
}

Scalar operator-(Scalar left, Scalar right) {
  if (left.is(kInexact))
    return left.is(kFloat) ? compute<arith::SubFOp>(left, right)
                           : compute<complex::SubOp>(left, right);
  return compute<arith::SubIOp>(left, right);
}

Scalar operator*(Scalar left, Scalar right) {
  if (left.is(kInexact))
    return left.is(kFloat) ? compute<arith::MulFOp>(left, right)
                           : compute<complex::MulOp>(left, right);
  return left.is(kBoolean) ? left & right : compute<arith::MulIOp>(left, right);
}

Scalar operator-(Scalar operand) {
  if (operand.is(kFloat))
    return compute<arith::NegFOp>(operand);
  if (operand.is(kComplex))
    return compute<complex::NegOp>(operand);
  return operand.bits(0) - operand;
}

Scalar operator/(Scalar left, Scalar right) {
  if (left.is(kInexact))
    return left.is(kFloat) ? compute<arith::DivFOp>(left, right)
                           : compute<complex::DivOp>(left, right);
  Scalar divisor = safeDivisor(left, right);
  Scalar quotient = left.is(kSigned) ? compute<arith::DivSIOp>(left, divisor)
                                     : compute<arith::DivUIOp>(left, divisor);
  Scalar byZero = equal(right, right.bits(0));
  return select(byZero, left.constant(-1), quotient);
}

Scalar operator%(Scalar left, Scalar right) {
  if (left.is(kFloat))
    return compute<arith::RemFOp>(left, right);
  Scalar divisor = safeDivisor(left, right);
  Scalar remainder = left.is(kSigned) ? compute<arith::RemSIOp>(left, divisor)
                                      : compute<arith::RemUIOp>(left, divisor);
  return select(equal(right, right.bits(0)), left, remainder);
}

Scalar operator&(Scalar left, Scalar right) {
  if (left.is(kBoolean) && left.truth())
    return left.truth() == true ? right : left;
  if (right.is(kBoolean) && right.truth())
    return right & left;
  return compute<arith::AndIOp>(left, right);
}

Scalar operator|(Scalar left, Scalar right) {
  if (left.is(kBoolean) && left.truth())
    return left.truth() == true ? left : right;
  if (right.is(kBoolean) && right.truth())
    return right | left;
  return compute<arith::OrIOp>(left, right);
}

Scalar operator^(Scalar left, Scalar right) {
  return compute<arith::XOrIOp>(left, right);
}

Scalar operator~(Scalar operand) {
  return operand ^ operand.constant(-1);
}

Scalar operator<<(Scalar left, Scalar right) {
  return compute<arith::ShLIOp>(left, right);
}

Scalar operator>>(Scalar left, Scalar right) {
  return left.is(kSigned) ? compute<arith::ShRSIOp>(left, right)
                          : compute<arith::ShRUIOp>(left, right);
}

Scalar equal(Scalar left, Scalar right) {
  if (left.is(kComplex))
    return equal(realPart(left), realPart(right)) &
           equal(imaginaryPart(left), imaginaryPart(right));
  return compareReals({OEQ, eq, eq}, left, right);
}

Scalar notEqual(Scalar left, Scalar right) {
  return left.is(kComplex) ? ~equal(left, right) : compareReals({UNE, ne, ne}, left, right);
}

Scalar operator<(Scalar left, Scalar right) {
  return order({OLT, slt, ult}, left, right);
}

Scalar operator<=(Scalar left, Scalar right) {
  return order({OLE, sle, ule}, left, right);
}

Scalar operator>(Scalar left, Scalar right) {
  return order({OGT, sgt, ugt}, left, right);
}

Scalar operator>=(Scalar left, Scalar right) {
  return order({OGE, sge, uge}, left, right);
}

Scalar select(Scalar condition, Scalar ifTrue, Scalar ifFalse) {
  if (std::optional<bool> truth = condition.truth())
    return *truth ? ifTrue : ifFalse;
  return ifTrue.with(
      arith::SelectOp::create(*condition.builder, condition.value, ifTrue.value, ifFalse.value));
}

Size select(Scalar condition, Size ifTrue, Size ifFalse) {
  if (std::optional<bool> truth = condition.truth())
    return *truth ? ifTrue : ifFalse;
  GraphBuilder &builder = *condition.builder;
  return {builder, select(condition, builder.scalar(ifTrue), builder.scalar(ifFalse)).value};
}

Scalar minimum(Scalar left, Scalar right) {
  if (left.is(kInexact))
    return left.is(kFloat) ? compute<arith::MinimumFOp>(left, right)
                           : select(left < right, left, right);
  if (left.is(kBoolean))
    return left & right;
  return left.is(kSigned) ? compute<arith::MinSIOp>(left, right)
                          : compute<arith::MinUIOp>(left, right);
}

Scalar maximum(Scalar left, Scalar right) {
  if (left.is(kInexact))
    return left.is(kFloat) ? compute<arith::MaximumFOp>(left, right)
                           : select(left > right, left, right);
  if (left.is(kBoolean))
    return left | right;
  return left.is(kSigned) ? compute<arith::MaxSIOp>(left, right)
                          : compute<arith::MaxUIOp>(left, right);
}

Scalar realPart(Scalar number) {
  if (!number.is(kComplex))
    return number;
  return number.builder->scalar(complex::ReOp::create(*number.builder, number.value));
}

Scalar imaginaryPart(Scalar number) {
  if (!number.is(kComplex))
    return number.constant(0);
  return number.builder->scalar(complex::ImOp::create(*number.builder, number.value));
}

Scalar makeComplex(Scalar real, Scalar imaginary) {
  GraphBuilder &builder = *real.builder;
  return builder.scalar(
      complex::CreateOp::create(builder, ComplexType::get(real.type), real.value, imaginary.value));
}

Scalar conjugate(Scalar number) {
  return number.is(kComplex) ? makeComplex(realPart(number), -imaginaryPart(number)) : number;
}

} // namespace tegula::building
