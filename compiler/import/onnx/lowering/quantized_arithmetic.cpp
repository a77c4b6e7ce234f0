#include "compiler/import/onnx/lowering/quantized_arithmetic.h"

#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {

Tensor repeatBlocks(GraphBuilder &builder, const Tensor &tensor, int64_t axis, int64_t block,
                    Size length) {
  Size blocks = builder.unify(tensor.shape[axis], divideRoundingUp(length, block),
                              "the scales and the blocks");
  if (builder.hasFailed())
    return tensor;
  Shape spread = tensor.shape;
  spread.insert(spread.begin() + axis + 1, block);
  Tensor repeated =
      broadcast(builder, tensor, spread, dimensionsBelow(std::ssize(spread), axis + 1));
  repeated = reshape(builder, repeated, withSize(tensor.shape, axis, blocks * block));
  return truncate(builder, repeated, axis, length);
}

Tensor centered(GraphBuilder &builder, const Tensor &stored, const Tensor &zero, Type element) {
  Tensor wide = convert(builder, stored, element);
  if (!zero.value)
    return wide;
  return applyTo(builder, {wide, zero}, [&](Elements x) { return x[0] - convert(x[1], element); });
}

Tensor dequantize(GraphBuilder &builder, const Tensor &stored, const Tensor &scale,
                  const Tensor &zero) {
  return times(builder, centered(builder, stored, zero, builder.getF32Type()), scale);
}

Tensor store(GraphBuilder &builder, const Tensor &steps, const Tensor &zero, Type element,
             bool saturates) {
  Tensors inputs = {widened(builder, steps)};
  if (zero.value)
    inputs.push_back(broadcastTo(builder, zero, steps.shape));
  return apply(builder, inputs, [&](Elements x) {
    // Rounding comes before the zero point, whose parity must not decide a tie.
    Scalar number = hasKind(element, kFloat) ? x[0] : roundToEven(x[0]);
    if (zero.value) {
      Scalar offset = convert(x[1], number.type);
      number = hasKind(element, kFloat) ? select(equal(offset, 0), number, number + offset)
                                        : number + offset;
    }
    return saturates && hasKind(element, kFloat) ? convertSaturating(number, element)
                                                 : convert(number, element);
  });
}

Tensor quantize(GraphBuilder &builder, const Tensor &real, const Tensor &scale, const Tensor &zero,
                Type element, bool saturates) {
  Tensor steps = applyTo(builder, {real, scale}, [](Elements x) { return x[0] / x[1]; });
  return store(builder, steps, zero, element, saturates);
}

Type byteType(GraphBuilder &builder) {
  return builder.getIntegerType(8, /*isSigned=*/false);
}

Tensors quantizeDynamically(GraphBuilder &builder, const Tensor &input) {
  constexpr double kSteps = 255;
  auto widen = [&](ArrayRef<Tensor> bounds, int64_t keptRank) {
    const Shape &shape = bounds[0].shape;
    Tensor zero = filled(builder, ArrayRef(shape).take_front(keptRank), input.element, 0);
    return reduce(builder, shape, {readInOrder(bounds.front()), readInOrder(bounds.back())},
                  {zero, zero}, dimensionsBelow(keptRank),
                  [](Elements running, Elements next) -> Scalars {
                    return {minimum(running[0], next[0]), maximum(running[1], next[1])};
                  });
  };
  // The ranges of a matrix's rows come first, which the kernel that makes the rows can find.
  bool hasRows = input.rank() == 2 || input.rank() == 3;
  Tensors range = widen(hasRows ? widen(input, input.rank() - 1) : Tensors{input}, 0);
  Tensor scale = apply(builder, range, [](Elements x) {
    return select(equal(x[0], x[1]), x[0].constant(1), (x[1] - x[0]) / kSteps);
  });
  Tensor point = apply(builder, {range[0], scale}, [&](Elements x) {
    return convertSaturating(-x[0] / x[1], byteType(builder));
  });
  return {quantize(builder, input, scale, point, point.element), scale, point};
}

Tensor perRow(GraphBuilder &builder, const Tensor &parameter) {
  if (parameter.value && product(parameter.shape).is(1))
    return reshape(builder, parameter, {});
  return parameter.rank() == 1 ? unsqueeze(builder, parameter, 1) : parameter;
}

Tensor integerProduct(GraphBuilder &builder, const Tensor &left, const Tensor &leftZero,
                      const Tensor &right, const Tensor &rightZero) {
  Type sum = builder.getI32Type();
  Tensor rows = centered(builder, left, perRow(builder, leftZero), sum);
  return matmul(builder, rows, centered(builder, right, rightZero, sum));
}

Tensor rescale(GraphBuilder &builder, const Tensor &sums, const Tensor &left, const Tensor &right) {
  Tensor factor =
      apply(builder, {left, right}, [](Elements x) { return widen(x[0]) * widen(x[1]); });
  return times(builder, convert(builder, sums, factor.element), factor);
}

Tensor requantize(GraphBuilder &builder, const Tensor &sums, ArrayRef<Tensor> scales,
                  const Tensor &zero) {
  Tensor factor = apply(builder, scales, [&](Elements x) {
    Type real = builder.getF32Type();
    return convert(x[0], real) * convert(x[1], real) / convert(x[2], real);
  });
  return store(builder, times(builder, convert(builder, sums, factor.element), factor), zero,
               zero.element);
}

Tensor dequantizeWhole(Node &node, const Tensor &stored, size_t scale, size_t zero) {
  return dequantize(node.builder, stored, node.scalar(scale),
                    node.has(zero) ? node.scalar(zero) : Tensor());
}

Tensor perColumn(Node &node, size_t input, Size columns) {
  const Tensor &parameter = node[input];
  if (!node.has(input))
    return parameter;
  if (product(parameter.shape).is(1))
    return reshape(node.builder, parameter, {});
  Size length = node.builder.unify(product(parameter.shape), columns,
                                   "the length of input " + Twine(input) + " and the columns");
  return reshape(node.builder, parameter, length);
}

} // namespace tegula::onnx
