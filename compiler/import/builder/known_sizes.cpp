#include "compiler/import/builder/known_sizes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>

using namespace mlir;

namespace tegula::building {
namespace {

/// How many ops deep a size is looked into.
constexpr int kLongestSearch = 8;

bool isNonNegative(Value value, int budget) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return *constant >= 0;
  Operation *op = value.getDefiningOp();
  if (!op || budget == 0)
    return false;

  auto holds = [&](Value operand) { return isNonNegative(operand, budget - 1); };
  if (isa<arith::MaxSIOp>(op))
    return llvm::any_of(op->getOperands(), holds);
  if (isa<arith::AddIOp, arith::MulIOp, arith::MinSIOp>(op))
    return llvm::all_of(op->getOperands(), holds);
  if (isa<arith::SelectOp>(op))
    return llvm::all_of(op->getOperands().drop_front(), holds);
  return isa<tensor::DimOp, arith::DivUIOp, arith::RemUIOp>(op);
}

/// A size as a product.
struct Factors {
  Factors(GraphBuilder &builder, Size index) { add(builder, index, kLongestSearch); }

  void add(GraphBuilder &builder, Size index, int budget) {
    index = builder.resolve(index);
    auto both = index.isConstant() ? nullptr : index.value().getDefiningOp<arith::MulIOp>();
    if (index.isConstant()) {
      constant = (Size(constant) * index).constant();
    } else if (both && budget > 0) {
      for (Value factor : both->getOperands()) {
        std::optional<int64_t> number = getConstantIntValue(factor);
        add(builder, number ? Size(*number) : Size(builder, factor), budget - 1);
      }
    } else {
      dynamic.push_back(index);
    }
  }

  int64_t constant = 1;
  Sizes dynamic;
};

/// The builder's table of indices is scoped as this note must be.
Size intendedLength(GraphBuilder &builder, Size length, Size ifNew) {
  static const char kTag = 0;
  return builder.once({&kTag, length.value().getImpl(), nullptr}, [&] { return ifNew; });
}

bool isClampedFrom(GraphBuilder &builder, Size length, Size other) {
  return !length.isConstant() &&
         builder.resolve(intendedLength(builder, length, length)).isSameAs(other);
}

/// Whether `size` came of broadcasting `other` already.
bool covers(Size size, Size other) {
  auto choice = size.isConstant() ? nullptr : size.value().getDefiningOp<arith::SelectOp>();
  auto test = choice ? choice.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  return test && test.getPredicate() == arith::CmpIPredicate::eq && isOneInteger(test.getRhs()) &&
         test.getLhs() == choice.getFalseValue() &&
         llvm::is_contained(choice->getOperands(), other.value());
}

} // namespace

Scalar isNot(Scalar truth) {
  std::optional<bool> known = truth.truth();
  return known ? truth.builder->boolean(!*known) : ~truth;
}

bool isNonNegative(Size index) {
  return index.isConstant() ? index.constant() >= 0 : isNonNegative(index.value(), kLongestSearch);
}

Scalar isNegative(GraphBuilder &builder, Size index) {
  return isNonNegative(index) ? builder.boolean(false) : builder.less(index, 0);
}

void checkSize(GraphBuilder &builder, Size size) {
  if (!isNonNegative(size))
    builder.checkAtLeast(size, 0, "a size");
}

Size fromEnd(GraphBuilder &builder, Size position, Size size) {
  return isNonNegative(position) ? position
                                 : select(builder.less(position, 0), size + position, position);
}

Size clampInto(Size position, Size size) {
  return maximum(minimum(position, size - 1), 0);
}

std::optional<Size> divideExactly(GraphBuilder &builder, Size dividend, Size divisor) {
  Factors left(builder, dividend);
  Factors right(builder, divisor);
  if (right.constant <= 0 || left.constant % right.constant != 0)
    return std::nullopt;
  for (Size factor : right.dynamic) {
    auto *same = llvm::find_if(left.dynamic, [&](Size other) { return other.isSameAs(factor); });
    if (same == left.dynamic.end())
      return std::nullopt;
    left.dynamic.erase(same);
  }
  llvm::sort(left.dynamic, [](Size one, Size other) { return one.precedes(other); });
  return product(left.dynamic) * (left.constant / right.constant);
}

Size divideEvenly(GraphBuilder &builder, Size dividend, Size divisor) {
  if (std::optional<Size> quotient = divideExactly(builder, dividend, divisor))
    return *quotient;
  Size safe = maximum(divisor, 1);
  builder.check(builder.less(0, divisor) & builder.equal(dividend % safe, 0),
                "{0} elements cannot be split into parts of {1}", {dividend, divisor});
  return dividend / safe;
}

Tensor reshapeChecked(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> shape) {
  Size given = product(tensor.shape);
  Size wanted = product(shape);
  if (!divideExactly(builder, given, wanted).value_or(0).is(1))
    builder.check(builder.equal(given, wanted), "cannot reshape {0} elements to {1}",
                  {given, wanted});
  return builder.hasFailed() ? tensor : reshape(builder, tensor, shape);
}

void noteClamped(GraphBuilder &builder, Size length, Size intended) {
  if (!length.isConstant())
    intendedLength(builder, length, intended);
}

Shape broadcastShapes(GraphBuilder &builder, ArrayRef<Size> left, ArrayRef<Size> right) {
  if (left.size() < right.size())
    std::swap(left, right);
  Shape shape(left);
  for (auto [size, given] : llvm::zip(llvm::reverse(shape), llvm::reverse(right))) {
    size = builder.resolve(size);
    Size other = builder.resolve(given);
    if (isClampedFrom(builder, size, other) || isClampedFrom(builder, other, size))
      size = builder.unify(size, other, "the length of a slice and the size that it is used at");
    else if (covers(other, size))
      size = other;
    else if (!covers(size, other))
      size = broadcastSize(builder, size, other);
  }
  return shape;
}

Tensor broadcastTo(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> shape) {
  int64_t rank = std::ssize(shape);
  if (!builder.require(tensor.rank() <= rank,
                       "cannot broadcast rank " + Twine(tensor.rank()) + " to rank " + Twine(rank)))
    return undefined(builder, shape, tensor.element);

  Dimensions last = dimensionsBelow(rank, dimensionsBelow(rank - tensor.rank()));
  Shape sizes = tensor.shape;
  for (Size &size : sizes)
    size = builder.resolve(size);
  return broadcastChecked(builder, reshape(builder, tensor, sizes), shape, last);
}

Size lookUp(GraphBuilder &builder, ArrayRef<Size> keys, ArrayRef<Size> values, Size key,
            Size fallback) {
  for (auto [candidate, value] : llvm::zip(keys, values))
    if (!value.isSameAs(fallback))
      fallback = select(builder.equal(candidate, key), value, fallback);
  return fallback;
}

std::optional<Dimensions> asConstants(ArrayRef<Size> indices) {
  Dimensions constants;
  for (Size index : indices) {
    if (!index.isConstant())
      return std::nullopt;
    constants.push_back(index.constant());
  }
  return constants;
}

Shape withSize(Shape shape, int64_t dimension, Size size) {
  shape[dimension] = size;
  return shape;
}

Size broadcastSize(GraphBuilder &builder, Size left, Size right) {
  left = builder.resolve(left);
  right = builder.resolve(right);
  if (left.is(1) || (right.isConstant() && !right.is(1)))
    return right;
  if (left.isConstant() || right.is(1) || left.isSameAs(right))
    return left;
  return select(builder.equal(left, 1), right, left);
}

Tensor broadcastChecked(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> shape,
                        ArrayRef<int64_t> dimensions) {
  Shape sizes;
  Sizes steps;
  for (auto [declared, dimension] : llvm::zip(tensor.shape, dimensions)) {
    Size size = builder.resolve(declared);
    Size target = builder.resolve(shape[dimension]);
    if (size.is(1)) {
      steps.emplace_back(0);
    } else if (size.isConstant() || size.isSameAs(target) || target.is(1)) {
      size = builder.unify(size, target, "a dimension and its broadcast");
      steps.emplace_back(1);
    } else {
      Scalar isKept = builder.equal(size, target);
      builder.check(isKept | builder.equal(size, 1), "cannot broadcast a size of {0} to {1}",
                    {size, target});
      steps.push_back(select(isKept, 1, 0));
    }
    sizes.push_back(size.isConstant() ? size : declared);
  }

  Tensor refined = reshape(builder, tensor, sizes);
  if (llvm::all_of(steps, [](Size step) { return step.isConstant(); }))
    return broadcast(builder, refined, shape, dimensions);
  return generate(builder, shape, [&](const Sizes &position) {
    Sizes from = pick(position, dimensions);
    for (auto [index, step] : llvm::zip(from, steps))
      index = index * step;
    return extract(builder, refined, from);
  });
}

} // namespace tegula::building
