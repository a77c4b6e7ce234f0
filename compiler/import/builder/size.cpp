#include "compiler/import/builder/size.h"

#include "compiler/import/builder/graph_builder.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>

#include <limits>

using namespace mlir;

namespace tegula::building {
namespace {

using Wide = __int128;

/// Stops short of the lowest integer, which in a tensor type stands for a dynamic size.
Size saturate(Wide exact) {
  constexpr Wide kLimit = std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::clamp(exact, -kLimit, kLimit));
}

template <typename Op>
Size emit(Size left, Size right) {
  GraphBuilder &builder = left.isConstant() ? *right.builder() : *left.builder();
  left = builder.resolve(left);
  right = builder.resolve(right);
  if (Op::template hasTrait<OpTrait::IsCommutative>() && left.precedes(right))
    std::swap(left, right);

  Value first = builder.valueOf(left);
  Value second = builder.valueOf(right);
  return builder.once(
      {TypeID::get<Op>().getAsOpaquePointer(), first.getImpl(), second.getImpl()},
      [&] { return Size(builder, Op::create(builder, first, second).getResult()); });
}

bool areConstant(Size left, Size right) {
  return left.isConstant() && right.isConstant();
}

/// An index as the sum of two, the second of which is the constant if there is one.
std::optional<std::pair<Size, Size>> termsOf(Size index) {
  auto sum = index.isConstant() ? nullptr : index.value().getDefiningOp<arith::AddIOp>();
  if (!sum)
    return std::nullopt;
  std::optional<int64_t> constant = getConstantIntValue(sum.getRhs());
  GraphBuilder &builder = *index.builder();
  return std::pair(Size(builder, sum.getLhs()),
                   constant ? Size(*constant) : Size(builder, sum.getRhs()));
}

} // namespace

Size::Size(GraphBuilder &builder, Value value)
    : builder_(&builder), value_(value), serial_(builder.serialOf(value)) {}

bool Size::isTensorSize() const {
  return value_ && value_.getDefiningOp<tensor::DimOp>();
}

bool Size::isSameAs(Size other) const {
  return value_ == other.value_ && constant_ == other.constant_;
}

Size operator+(Size left, Size right) {
  if (areConstant(left, right))
    return saturate(Wide{left.constant()} + right.constant());
  if (left.is(0) || right.is(0))
    return left.is(0) ? right : left;
  if (auto terms = termsOf(left); terms && areConstant(terms->second, right))
    return terms->first + (terms->second + right);
  return emit<arith::AddIOp>(left, right);
}

Size operator-(Size left, Size right) {
  if (right.isConstant())
    return left + saturate(-Wide{right.constant()});
  if (auto terms = termsOf(left)) {
    if (terms->first.isSameAs(right))
      return terms->second;
    if (terms->second.isSameAs(right))
      return terms->first;
  }
  return left.isSameAs(right) ? 0 : emit<arith::SubIOp>(left, right);
}

Size operator*(Size left, Size right) {
  if (areConstant(left, right))
    return saturate(Wide{left.constant()} * right.constant());
  if (left.is(0) || right.is(0))
    return 0;
  if (left.is(1) || right.is(1))
    return left.is(1) ? right : left;
  return emit<arith::MulIOp>(left, right);
}

// A constant divisor below 1 has already been reported, or belongs to a loop that never runs.
Size operator/(Size left, Size right) {
  if (left.is(0) || (right.isConstant() && right.constant() <= 1))
    return left;
  if (areConstant(left, right))
    return left.constant() / right.constant();
  return emit<arith::DivUIOp>(left, right);
}

Size operator%(Size left, Size right) {
  if (left.is(0) || (right.isConstant() && right.constant() <= 1))
    return 0;
  if (areConstant(left, right))
    return left.constant() % right.constant();
  return emit<arith::RemUIOp>(left, right);
}

Size divideRoundingUp(Size left, Size right) {
  if (areConstant(left, right))
    return left / right + ((left % right).is(0) ? 0 : 1);
  return (left + (right - 1)) / right;
}

Size minimum(Size left, Size right) {
  if (areConstant(left, right))
    return std::min(left.constant(), right.constant());
  return left.isSameAs(right) ? left : emit<arith::MinSIOp>(left, right);
}

Size maximum(Size left, Size right) {
  if (areConstant(left, right))
    return std::max(left.constant(), right.constant());
  if (right.is(0) && left.isTensorSize())
    return left;
  return left.isSameAs(right) ? left : emit<arith::MaxSIOp>(left, right);
}

Size product(ArrayRef<Size> factors) {
  // The constants go last, so that equal products are the same value however they are grouped.
  Size constant = 1;
  Size dynamic = 1;
  for (Size factor : factors) {
    Size &part = factor.isConstant() ? constant : dynamic;
    part = part * factor;
  }
  return dynamic * constant;
}

bool isEmpty(ArrayRef<Size> shape) {
  return llvm::any_of(shape, [](Size size) { return size.is(0); });
}

Size linearize(ArrayRef<Size> position, ArrayRef<Size> shape) {
  Size number = 0;
  for (auto [index, size] : llvm::zip(position, shape))
    number = number * size + index;
  return number;
}

Sizes delinearize(Size number, ArrayRef<Size> shape) {
  Sizes position(shape.size());
  for (size_t dimension = shape.size(); dimension-- > 1;) {
    position[dimension] = number % shape[dimension];
    number = number / shape[dimension];
  }
  if (!position.empty())
    position.front() = number;
  return position;
}

} // namespace tegula::building
