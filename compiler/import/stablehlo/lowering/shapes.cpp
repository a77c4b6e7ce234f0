// The ops that make a tensor from nothing, or put the same elements under another shape.
#include "compiler/import/stablehlo/lowering/translator.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

#include <limits>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Tensors lowerConstant(const SourceOp &op) {
  auto value = dyn_cast_if_present<ElementsAttr>(op.attributes.get("value"));
  if (!op.require(isa_and_present<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(value) &&
                      isa<RankedTensorType>(value.getType()) &&
                      storageType(value.getElementType()) == storageType(op.resultElements[0]),
                  "expected a dense value of the result's type"))
    return {};
  Value constant = arith::ConstantOp::create(op.builder, signlessConstant(cast<TypedAttr>(value)));
  return {tensorOf(op.builder, constant, op.resultElements[0])};
}

/// The dynamic form of an op has the shape as one more operand, at `number`.
Shape resultShape(const SourceOp &op, unsigned number) {
  return number < op.operands.size() ? op.sizesIn(number) : op.declaredShape();
}

Tensors lowerIota(const SourceOp &op) {
  Shape shape = resultShape(op, 0);
  int64_t dimension = op.attributes.dimension("iota_dimension", std::ssize(shape));
  if (op.builder.hasFailed())
    return {};
  return {iota(op.builder, shape, op.resultElements[0], dimension)};
}

Tensors lowerBroadcastInDim(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  const Tensor &operand = op.operands[0];
  Shape shape = resultShape(op, 1);
  Dimensions dimensions = op.attributes.dimensions("broadcast_dimensions", std::ssize(shape));
  if (!op.requireRank(operand, std::ssize(dimensions), "an operand"))
    return {};

  for (int64_t repeated : op.attributes.dimensions("known_expanding_dimensions", operand.rank()))
    builder.unify(operand.shape[repeated], 1, "a repeated dimension and 1");
  for (int64_t kept : op.attributes.dimensions("known_nonexpanding_dimensions", operand.rank()))
    builder.unify(operand.shape[kept], shape[dimensions[kept]], "a dimension and its broadcast");
  return {broadcastChecked(builder, operand, shape, dimensions)};
}

Tensors lowerBroadcast(const SourceOp &op) {
  Dimensions leading = op.attributes.integers("broadcast_sizes");
  Shape shape(leading.begin(), leading.end());
  for (Size size : shape)
    op.builder.checkAtLeast(size, 0, "a size");
  llvm::append_range(shape, op.operands[0].shape);
  return {broadcast(op.builder, op.operands[0], shape,
                    dimensionsBelow(std::ssize(shape), dimensionsBelow(std::ssize(leading))))};
}

/// A product that wrapped could pass for the size of a small tensor.
void checkProductFits(GraphBuilder &builder, const Shape &shape) {
  Size room = std::numeric_limits<int64_t>::max();
  for (Size size : shape)
    room = room / maximum(size, 1);
  builder.check(builder.less(0, room), "the shape has too many elements to exist");
}

Tensors lowerReshape(const SourceOp &op) {
  Shape shape = resultShape(op, 1);
  Size before = product(op.operands[0].shape);
  Size after = product(shape);
  if (!after.isConstant() && !op.builder.resolve(after).isSameAs(op.builder.resolve(before)))
    checkProductFits(op.builder, shape);
  op.builder.unify(before, after, "the numbers of elements");
  return {reshape(op.builder, op.operands[0], shape)};
}

Tensors lowerTranspose(const SourceOp &op) {
  Dimensions permutation = op.attributes.dimensions("permutation", op.operands[0].rank());
  if (!op.requireRank(op.operands[0], std::ssize(permutation), "an operand"))
    return {};
  return {transpose(op.builder, op.operands[0], permutation)};
}

Tensors lowerReverse(const SourceOp &op) {
  return {reverse(op.builder, op.operands[0],
                  op.attributes.dimensions("dimensions", op.operands[0].rank()))};
}

Tensors lowerGetDimensionSize(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  int64_t dimension = op.attributes.dimension("dimension", op.operands[0].rank());
  if (builder.hasFailed())
    return {};

  Size size = op.operands[0].shape[dimension];
  builder.check(builder.lessOrEqual(size, std::numeric_limits<int32_t>::max()),
                "the size {0} does not fit in 32 bits", {size});
  return {generate(builder, {}, [&](const Sizes &) {
    return convert(builder.scalar(size), builder.getI32Type());
  })};
}

/// The operands after the condition fill in the message. Sizes that it finds equal become one.
Tensors lowerShapeAssertion(const SourceOp &op) {
  Sizes values;
  for (unsigned operand = 1; operand < op.operands.size(); ++operand)
    values.push_back(op.integersIn(operand, 1)[0]);
  if (!op.requireRank(op.operands[0], 0, "a condition") ||
      !op.requireKind(op.operands[0], kBoolean, "a condition"))
    return {};

  GraphBuilder &builder = op.builder;
  StringRef message = op.attributes.string("error_message");
  Operation *test = op.source->getOperand(0).getDefiningOp();
  if (!test || test->getName().getStringRef() != "stablehlo.compare" ||
      !hasKind(elementOf(test->getOperand(0).getType()), kSigned) ||
      Attributes(builder, test->getAttrDictionary()).string("comparison_direction") != "EQ") {
    builder.check(onlyElement(builder, op.operands[0]), message, values);
    return {};
  }

  Size left = sizeAt(builder, op.translator.lookup(test->getOperand(0)));
  Size right = sizeAt(builder, op.translator.lookup(test->getOperand(1)));
  builder.check(builder.equal(left, right), message, values);
  builder.assumeEqual(left, right);
  return {};
}

/// In a combiner every tensor has one element, and a change of shape does nothing.
Scalar sameScalar(const ScalarOp &op) {
  return op[0];
}

Tensors lowerAllocateBuffer(const SourceOp &op) {
  return {filled(op.builder, op.declaredShape(), op.resultElements[0], 0)};
}

} // namespace

void addShapeRules(RuleTable &table) {
  table.add({
      {"stablehlo.constant", lowerConstant, 0, Keeps},
      {"chlo.constant", lowerConstant, 0, Keeps},
      {"stablehlo.iota", lowerIota, 0},
      {"stablehlo.dynamic_iota", lowerIota, 1},
      {"stablehlo.broadcast", lowerBroadcast, 1, Moves, 1, 0, sameScalar},
      {"stablehlo.broadcast_in_dim", lowerBroadcastInDim, 1, Moves, 1, 0, sameScalar},
      {"stablehlo.dynamic_broadcast_in_dim", lowerBroadcastInDim, 2, Moves},
      {"stablehlo.reshape", lowerReshape, 1, Moves, 1, 0, sameScalar},
      {"stablehlo.dynamic_reshape", lowerReshape, 2, Moves},
      {"stablehlo.transpose", lowerTranspose, 1, Moves, 1, 0, sameScalar},
      {"stablehlo.reverse", lowerReverse, 1, Moves},
      {"stablehlo.get_dimension_size", lowerGetDimensionSize, 1, Keeps},
      {"@AllocateBuffer", lowerAllocateBuffer, 0},
      {"@shape_assertion", lowerShapeAssertion, atLeast(1), Keeps, 0},
  });
}

} // namespace tegula::stablehlo
