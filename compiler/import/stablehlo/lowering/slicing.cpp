// The ops that read or replace a rectangle of a tensor.
#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

void checkFits(GraphBuilder &builder, Size size, Size whole) {
  builder.check(builder.lessOrEqual(0, size) & builder.lessOrEqual(size, whole),
                "a slice of size {0} does not fit in a dimension of size {1}", {size, whole});
}

/// Moves the start of a slice as far as is needed for the slice to lie in its dimension.
Size clampStart(Size start, Size size, Size whole) {
  Size last = whole - size;
  return start.is(0) || last.is(0) ? 0 : minimum(maximum(start, 0), last);
}

Tensors lowerSlice(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  const Tensor &operand = op.operands[0];
  Sizes starts = op.attributes.indices("start_indices", operand.rank());
  Sizes limits = op.attributes.indices("limit_indices", operand.rank());
  Sizes strides = op.attributes.indices("strides", operand.rank(), 1);

  Shape sizes;
  for (auto [start, limit, stride, whole] : llvm::zip(starts, limits, strides, operand.shape)) {
    builder.checkAtLeast(stride, 1, "a stride");
    builder.check(builder.lessOrEqual(0, start) & builder.lessOrEqual(start, limit) &
                      builder.lessOrEqual(limit, whole),
                  "the slice from {0} to {1} does not lie in a dimension of size {2}",
                  {start, limit, whole});
    sizes.push_back(divideRoundingUp(limit - start, stride));
  }
  return {slice(builder, operand, starts, sizes, strides)};
}

/// JAX writes a `dynamic_slice` of a dynamic size as this op, so its starts are clamped too.
Tensors lowerRealDynamicSlice(const SourceOp &op) {
  const Tensor &operand = op.operands[0];
  Sizes starts = op.integersIn(1, operand.rank());
  Sizes limits = op.integersIn(2, operand.rank());
  Sizes strides = op.integersIn(3, operand.rank());

  Shape sizes;
  for (auto [start, limit, stride, whole] : llvm::zip(starts, limits, strides, operand.shape)) {
    Size span = limit - start;
    op.builder.checkAtLeast(stride, 1, "a stride");
    checkFits(op.builder, span, whole);
    start = clampStart(start, span, whole);
    sizes.push_back(divideRoundingUp(span, stride));
  }
  return {slice(op.builder, operand, starts, sizes, strides)};
}

/// Where a rectangle of `sizes` starts in the first operand.
Sizes clampedStarts(const SourceOp &op, ArrayRef<Tensor> starts, ArrayRef<Size> sizes) {
  GraphBuilder &builder = op.builder;
  const Tensor &operand = op.operands[0];
  op.require(std::ssize(starts) == operand.rank(),
             "expected " + Twine(operand.rank()) + " start indices, got " + Twine(starts.size()));

  Sizes clamped;
  for (auto [start, size, whole] : llvm::zip(starts, sizes, operand.shape)) {
    if (!op.requireRank(start, 0, "a start index") ||
        !op.requireKind(start, kInteger, "a start index"))
      break;
    checkFits(builder, size, whole);
    std::optional<int64_t> constant = constantInteger(start, 0);
    Size index = constant ? Size(*constant) : toIndex(extract(builder, start));
    clamped.push_back(clampStart(index, size, whole));
  }
  return clamped;
}

Tensors lowerDynamicSlice(const SourceOp &op) {
  Shape sizes = op.attributes.indices("slice_sizes", op.operands[0].rank());
  Sizes starts = clampedStarts(op, ArrayRef(op.operands).drop_front(), sizes);
  if (op.builder.hasFailed())
    return {};
  return {slice(op.builder, op.operands[0], starts, sizes)};
}

Tensors lowerDynamicUpdateSlice(const SourceOp &op) {
  const Tensor &update = op.operands[1];
  op.requireRank(update, op.operands[0].rank(), "an update");
  op.requireSameElement(op.operands[0], update);
  Sizes starts = clampedStarts(op, ArrayRef(op.operands).drop_front(2), update.shape);
  if (op.builder.hasFailed())
    return {};
  return {updateSlice(op.builder, op.operands[0], update, starts)};
}

/// A tensor has no elements beyond its size, so a dimension can only shrink.
Tensors lowerSetDimensionSize(const SourceOp &op) {
  int64_t dimension = op.attributes.dimension("dimension", op.operands[0].rank());
  Size size = op.sizesIn(1, 1)[0];
  if (op.builder.hasFailed())
    return {};
  Size whole = op.operands[0].shape[dimension];
  op.builder.check(op.builder.lessOrEqual(size, whole),
                   "cannot grow a dimension of size {0} to {1}", {whole, size});
  return {truncate(op.builder, op.operands[0], dimension, size)};
}

} // namespace

void addSlicingRules(RuleTable &table) {
  table.add({
      {"stablehlo.slice", lowerSlice, 1, Moves},
      {"stablehlo.real_dynamic_slice", lowerRealDynamicSlice, 4, Moves},
      {"stablehlo.dynamic_slice", lowerDynamicSlice, atLeast(1), Moves},
      {"stablehlo.dynamic_update_slice", lowerDynamicUpdateSlice, atLeast(2), Moves},
      {"stablehlo.set_dimension_size", lowerSetDimensionSize, 2, Moves},
  });
}

} // namespace tegula::stablehlo
