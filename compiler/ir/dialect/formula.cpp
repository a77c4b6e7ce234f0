#include "compiler/ir/dialect/formula.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::formula {
namespace {

using FloatPredicate = arith::CmpFPredicate;
using IntegerPredicate = arith::CmpIPredicate;

std::pair<Term, Term> resolve(Operand left, Operand right) {
  Term model = left.term() ? *left.term() : *right.term();
  return {left.like(model), right.like(model)};
}

template <typename IntegerOp, typename FloatOp = IntegerOp>
Term combine(Operand left, Operand right) {
  auto [x, y] = resolve(left, right);
  return x.isFloat() ? x.apply<FloatOp>(y) : x.apply<IntegerOp>(y);
}

Term compare(Operand left, Operand right, IntegerPredicate onIntegers, FloatPredicate onFloats) {
  auto [x, y] = resolve(left, right);
  if (x.isFloat())
    return x.with(arith::CmpFOp::create(x.builder(), onFloats, x.value(), y.value()));
  return x.with(arith::CmpIOp::create(x.builder(), onIntegers, x.value(), y.value()));
}

template <typename Op>
Term castTo(Term x, Type element) {
  return x.with(Op::create(x.builder(), x.typeWith(element), x.value()));
}

} // namespace

Type Term::elementType() const {
  return getElementTypeOrSelf(type());
}

int Term::bitWidth() const {
  return static_cast<int>(elementType().getIntOrFloatBitWidth());
}

bool Term::isFloat() const {
  return isa<FloatType>(elementType());
}

const llvm::fltSemantics &Term::semantics() const {
  return cast<FloatType>(elementType()).getFloatSemantics();
}

int Term::fractionBits() const {
  return static_cast<int>(APFloat::semanticsPrecision(semantics())) - 1;
}

int Term::exponentBias() const {
  return 1 - APFloat::semanticsMinExponent(semantics());
}

Type Term::typeWith(Type element) const {
  if (auto vector = dyn_cast<VectorType>(type()))
    return vector.clone(element);
  return element;
}

Term Operand::like(Term model) const {
  if (term())
    return *term();

  Type element = model.elementType();
  const int64_t *integer = std::get_if<int64_t>(&content_);
  TypedAttr number;
  if (model.isFloat()) {
    number = FloatAttr::get(element,
                            integer ? static_cast<double>(*integer) : std::get<double>(content_));
  } else {
    unsigned width = element.isIndex() ? IndexType::kInternalStorageBitWidth : model.bitWidth();
    number = IntegerAttr::get(element, APInt(64, *integer, /*isSigned=*/true).sextOrTrunc(width));
  }

  if (auto vector = dyn_cast<VectorType>(model.type()))
    number = DenseElementsAttr::get(vector, Attribute(number));
  return model.with(arith::ConstantOp::create(model.builder(), number));
}

Term operator+(Operand left, Operand right) {
  return combine<arith::AddIOp, arith::AddFOp>(left, right);
}

Term operator-(Operand left, Operand right) {
  return combine<arith::SubIOp, arith::SubFOp>(left, right);
}

Term operator*(Operand left, Operand right) {
  return combine<arith::MulIOp, arith::MulFOp>(left, right);
}

Term operator/(Operand left, Operand right) {
  return combine<arith::DivSIOp, arith::DivFOp>(left, right);
}

Term operator&(Operand left, Operand right) {
  return combine<arith::AndIOp>(left, right);
}

Term operator|(Operand left, Operand right) {
  return combine<arith::OrIOp>(left, right);
}

Term operator^(Operand left, Operand right) {
  return combine<arith::XOrIOp>(left, right);
}

Term operator<<(Operand left, Operand right) {
  return combine<arith::ShLIOp>(left, right);
}

Term operator>>(Operand left, Operand right) {
  return combine<arith::ShRSIOp>(left, right);
}

Term shiftRightUnsigned(Operand left, Operand right) {
  return combine<arith::ShRUIOp>(left, right);
}

Term operator<(Operand left, Operand right) {
  return compare(left, right, IntegerPredicate::slt, FloatPredicate::OLT);
}

Term operator<=(Operand left, Operand right) {
  return compare(left, right, IntegerPredicate::sle, FloatPredicate::OLE);
}

Term operator>(Operand left, Operand right) {
  return compare(left, right, IntegerPredicate::sgt, FloatPredicate::OGT);
}

Term operator>=(Operand left, Operand right) {
  return compare(left, right, IntegerPredicate::sge, FloatPredicate::OGE);
}

Term operator==(Operand left, Operand right) {
  return compare(left, right, IntegerPredicate::eq, FloatPredicate::OEQ);
}

Term operator!=(Operand left, Operand right) {
  return compare(left, right, IntegerPredicate::ne, FloatPredicate::UNE);
}

Term operator-(Term x) {
  return x.isFloat() ? x.apply<arith::NegFOp>() : 0 - x;
}

Term operator!(Term condition) {
  return condition ^ 1;
}

Term select(Term condition, Operand ifTrue, Operand ifFalse) {
  auto [x, y] = resolve(ifTrue, ifFalse);
  return condition.apply<arith::SelectOp>(x, y);
}

Term atMost(Term x, Operand bound) {
  Term limit = bound.like(x);
  return select(limit < x, limit, x);
}

Term atLeast(Term x, Operand bound) {
  Term limit = bound.like(x);
  return select(limit > x, limit, x);
}

Term clamp(Term x, Operand lowest, Operand highest) {
  return atMost(atLeast(x, lowest), highest);
}

Term multiplyAdd(Operand left, Operand right, Operand addend) {
  auto [x, y] = resolve(left, right);
  if (!x.builder().fusesMultiplyAdd())
    return x * y + addend;
  return x.apply<math::FmaOp>(y, addend.like(x));
}

Term abs(Term x) {
  return x.isFloat() ? x.apply<math::AbsFOp>() : x.apply<math::AbsIOp>();
}

Term sqrt(Term x) {
  return x.apply<math::SqrtOp>();
}

Term floor(Term x) {
  return x.apply<math::FloorOp>();
}

Term roundEven(Term x) {
  return x.apply<math::RoundEvenOp>();
}

Term copySign(Operand magnitude, Term sign) {
  return magnitude.like(sign).apply<math::CopySignOp>(sign);
}

Term isNaN(Term x) {
  return x != x;
}

Term isInfinite(Term x) {
  return abs(x) == kInfinity;
}

Term isFinite(Term x) {
  return abs(x) < kInfinity;
}

Term hasSignBit(Term x) {
  return toBits(x) < 0;
}

Term toBits(Term x) {
  return castTo<arith::BitcastOp>(x, x.builder().getIntegerType(x.bitWidth()));
}

Term fromBits(Term bits) {
  Builder &builder = bits.builder();
  Type element = bits.bitWidth() == 64 ? builder.getF64Type() : builder.getF32Type();
  return castTo<arith::BitcastOp>(bits, element);
}

Term convert(Term x, Type element) {
  if (x.elementType() == element)
    return x;
  if (x.isFloat() != isa<FloatType>(element))
    return x.isFloat() ? castTo<arith::FPToSIOp>(x, element) : castTo<arith::SIToFPOp>(x, element);

  bool widens = static_cast<int>(element.getIntOrFloatBitWidth()) > x.bitWidth();
  if (x.isFloat())
    return widens ? castTo<arith::ExtFOp>(x, element) : castTo<arith::TruncFOp>(x, element);
  return widens ? castTo<arith::ExtSIOp>(x, element) : castTo<arith::TruncIOp>(x, element);
}

Term anyLane(Term condition) {
  if (!isa<VectorType>(condition.type()))
    return condition;
  return condition.with(vector::ReductionOp::create(condition.builder(), vector::CombiningKind::OR,
                                                    condition.value()));
}

Term evaluate(const Polynomial &polynomial, Term x) {
  ArrayRef<double> coefficients = x.bitWidth() == 64 ? polynomial.forF64 : polynomial.forF32;
  Term variable = polynomial.center == 0 ? x : x - polynomial.center;

  Term sum = constantLike(x, coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = multiplyAdd(sum, variable, coefficient);
  return sum;
}

} // namespace tegula::formula
