#include "compiler/import/stablehlo/lowering/compressed_factors.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// The operand whose number a field holds, which has the rank of the factor.
Tensor companionOf(const SourceOp &op, const Tensor &factor, const Attributes &fields,
                   StringRef name) {
  int64_t number = fields.integer(name);
  bool isValid =
      op.require(number >= 2 && number < std::ssize(op.operands),
                 "'" + name + "' must name an operand after the first two") &&
      op.requireRank(op.operands[number], factor.rank(), "the operand of '" + name + "'");
  return isValid ? op.operands[number] : factor;
}

Shape withAxisAs(Shape shape, int64_t axis, ArrayRef<Size> parts) {
  shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
  return shape;
}

/// Sees an axis as runs of `run` elements, and has each run `times` times. The result keeps the
/// three apart, as (runs, times, run).
Tensor repeatRuns(GraphBuilder &builder, const Tensor &tensor, int64_t axis, Size run, Size times) {
  Size runs = tensor.shape[axis] / run;
  builder.unify(runs * run, tensor.shape[axis], "a size and its whole strides");
  Tensor split = reshape(builder, tensor, withAxisAs(tensor.shape, axis, {runs, run}));
  return broadcast(builder, split, withAxisAs(tensor.shape, axis, {runs, times, run}),
                   dimensionsBelow(tensor.rank() + 2, axis + 1));
}

/// The blocks along one axis of a factor. A block is chunks of `step` elements, `stride` apart. A
/// zero leaves a number to its default.
struct Blocks {
  Size size;
  Size stride;
  Size step;
};

/// From one value for each block to one for each of the `length` elements.
Tensor spreadAlong(const SourceOp &op, const Tensor &values, int64_t axis, Size length,
                   Blocks blocks) {
  GraphBuilder &builder = op.builder;
  Size count = values.shape[axis];
  if (blocks.size.is(0)) {
    blocks.size = maximum(length / maximum(count, 1), 1);
    builder.unify(blocks.size * count, length, "a size and its whole blocks");
  }
  builder.check(builder.lessOrEqual(length, blocks.size * count),
                "{0} blocks of {1} do not cover {2} elements", {count, blocks.size, length});
  Tensor used = truncate(builder, values, axis, divideRoundingUp(length, blocks.size));
  if (builder.hasFailed() || blocks.size.is(1))
    return used;

  Size covered = used.shape[axis] * blocks.size;
  Size step = blocks.size;
  if (!blocks.step.is(0) && blocks.stride.constant() > blocks.step.constant()) {
    step = blocks.step;
    builder.unify(blocks.stride % step + blocks.size % step, 0,
                  "what the step leaves of the stride and the block, and nothing,");
    Tensor chunks = repeatRuns(builder, used, axis, blocks.stride / step, blocks.size / step);
    if (builder.hasFailed())
      return used;
    used = reshape(builder, chunks, withAxisAs(used.shape, axis, covered / step));
  }
  Tensor elements = repeatRuns(builder, used, axis, 1, step);
  return truncate(builder, reshape(builder, elements, withAxisAs(used.shape, axis, covered)), axis,
                  length);
}

Tensor spreadOver(const SourceOp &op, const Tensor &factor, const Attributes &fields,
                  StringRef name) {
  Tensor values = companionOf(op, factor, fields, name);
  Sizes sizes = fields.indices("block_sizes", factor.rank(), 0);
  Sizes strides = fields.indices("strides", factor.rank(), 0);
  Sizes steps = fields.indices("steps", factor.rank(), 0);
  for (Size number : llvm::concat<Size>(sizes, strides, steps))
    op.builder.checkAtLeast(number, 0, "a size, stride or step of a block");

  for (int64_t axis = 0; axis < factor.rank() && !op.builder.hasFailed(); ++axis)
    values = spreadAlong(op, values, axis, factor.shape[axis],
                         {sizes[axis], strides[axis], steps[axis]});
  return values;
}

/// (code - zero point) * scale, in f32 unless the scales and the result ask for another type.
Tensor dequantize(const SourceOp &op, const Tensor &codes, const Attributes &fields) {
  GraphBuilder &builder = op.builder;
  Tensor scales = spreadOver(op, codes, fields, "scale_idx");
  Tensor zeros = fields.get("zero_idx") ? spreadOver(op, codes, fields, "zero_idx") : Tensor();
  if (builder.hasFailed())
    return codes;

  Type element = widenedType(op.resultElements[0]);
  if (hasKind(element, kBits) && hasKind(scales.element, kFloat))
    element = widenedType(scales.element);
  Tensor numbers = convert(builder, codes, element);
  if (zeros.value)
    numbers = minus(builder, numbers, convert(builder, zeros, element));
  return times(builder, numbers, convert(builder, scales, element));
}

/// Each stored element goes to its slot in a group, whose elements lie `stride` apart.
Tensor densify(const SourceOp &op, const Tensor &stored, const Attributes &fields) {
  GraphBuilder &builder = op.builder;
  Tensor slots = companionOf(op, stored, fields, "idx");
  int64_t axis = fields.dimension("dimension", stored.rank());
  int64_t groupSize = fields.integer("block_size");
  int64_t stride = fields.integer("stride");
  op.require(fields.integer("num_non_zero") == 1 && groupSize > 1 && stride > 0,
             "expected a sparsity of 1 in 2 or more, with a positive stride");
  op.commonShape({stored, slots});
  if (!op.requireKind(slots, kInteger, "the operand of 'idx'"))
    return stored;

  Tensor values = repeatRuns(builder, stored, axis, stride, groupSize);
  slots = repeatRuns(builder, slots, axis, stride, groupSize);
  if (builder.hasFailed())
    return stored;
  Tensor groups =
      map(builder, values.shape, {readInOrder(values), readInOrder(slots)}, [&](Elements elements) {
        Type wide = builder.getI64Type();
        Scalar slot = numberOf(builder, loopIndex(builder, axis + 1), wide);
        return select(equal(convert(elements[1], wide), slot), elements[0],
                      elements[0].constant(0));
      });
  return reshape(builder, groups, withAxisAs(stored.shape, axis, stored.shape[axis] * groupSize));
}

} // namespace

Tensor expandedFactor(const SourceOp &op, unsigned number) {
  StringRef side = number == 0 ? "lhs" : "rhs";
  Tensor factor = op.operands[number];
  if (Attributes scaling = op.attributes.fields("block_scaling_config"); scaling.get(side))
    factor = dequantize(op, factor, scaling.fields(side));
  if (Attributes sparsity = op.attributes.fields("sparsity_config"); sparsity.get(side))
    factor = densify(op, factor, sparsity.fields(side));
  return factor;
}

} // namespace tegula::stablehlo
