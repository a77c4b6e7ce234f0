// Quantized models: a stored integer q stands for (q - zero point) * scale.
//
// Every operator is written as that arithmetic around an ordinary one. The graph stage then sees
// that the weights are made of narrower constants, and keeps them narrow, and a product of integers
// that came from bytes gets the machine's integer dot products.
#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

/// Repeats each element `block` times along an axis, up to `length`.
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

/// A scale or zero point for a whole tensor, for each position along an axis, or for each block.
Tensor spreadParameter(Node &node, size_t input) {
  const Tensor &data = node[0];
  const Tensor &parameter = node[input];
  int64_t block = node.integer("block_size", 0);
  node.get("axis");
  if (!node.has(input))
    return parameter;
  if (product(parameter.shape).is(1))
    return reshape(node.builder, parameter, {});

  int64_t axis = node.axis("axis", data.rank(), 1);
  if (!node.require(parameter.rank() == (block > 0 ? data.rank() : 1),
                    "a scale of rank " + Twine(parameter.rank()) + " does not fit the input"))
    return parameter;
  if (block > 0)
    return repeatBlocks(node.builder, parameter, axis, node.positive("block_size"),
                        data.shape[axis]);
  return alongAxis(node.builder, parameter, axis, data.rank());
}

/// The stored numbers less their zero point, which may be absent, as `element`.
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

/// For reals that are already divided by their scale.
Tensor store(GraphBuilder &builder, const Tensor &steps, const Tensor &zero, Type element,
             bool saturates = true) {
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
                Type element, bool saturates = true) {
  Tensor steps = applyTo(builder, {real, scale}, [](Elements x) { return x[0] / x[1]; });
  return store(builder, steps, zero, element, saturates);
}

Type byteType(GraphBuilder &builder) {
  return builder.getIntegerType(8, /*isSigned=*/false);
}

/// The division is in the precision of the scale, unless the node names another.
Tensors lowerQuantize(Node &node) {
  GraphBuilder &builder = node.builder;
  Type element =
      node.elementType("output_dtype", node.has(2) ? node[2].element : byteType(builder));
  bool isPlain = hasKind(node[1].element, kFloat) && bitWidth(node[1].element) >= 16 &&
                 node[0].element == node[1].element;
  Type precision = node.elementType("precision", isPlain ? node[1].element : builder.getF32Type());
  if (!node.require(hasKind(precision, kFloat), "expected a float type as the precision"))
    return {};
  Tensor scale = convert(builder, spreadParameter(node, 1), precision);
  return {quantize(builder, convert(builder, node[0], precision), scale, spreadParameter(node, 2),
                   element, node.flag("saturate", true))};
}

Tensors lowerDequantize(Node &node) {
  Tensor scale = spreadParameter(node, 1);
  Tensor real = dequantize(node.builder, node[0], scale, spreadParameter(node, 2));
  return {convert(node.builder, real, node.elementType("output_dtype", node[1].element))};
}

/// To bytes whose range covers the input's, and zero. Gives them, the scale and the zero point.
Tensors quantizeDynamically(GraphBuilder &builder, const Tensor &input) {
  constexpr double kSteps = 255;
  Tensor zero = filled(builder, {}, input.element, 0);
  Tensors range = reduce(builder, input.shape, readInOrder(input), {zero, zero}, {},
                         [](Elements running, Elements next) -> Scalars {
                           return {minimum(running[0], next[0]), maximum(running[1], next[0])};
                         });
  Tensor scale = apply(builder, range, [](Elements x) {
    return select(equal(x[0], x[1]), x[0].constant(1), (x[1] - x[0]) / kSteps);
  });
  Tensor point = apply(builder, {range[0], scale}, [&](Elements x) {
    return convertSaturating(-x[0] / x[1], byteType(builder));
  });
  return {quantize(builder, input, scale, point, point.element), scale, point};
}

/// A parameter of a left matrix that is a vector has an element for each row.
Tensor perRow(GraphBuilder &builder, const Tensor &parameter) {
  if (parameter.value && product(parameter.shape).is(1))
    return reshape(builder, parameter, {});
  return parameter.rank() == 1 ? unsqueeze(builder, parameter, 1) : parameter;
}

/// A parameter of a convolution's kernel has one element, or one for each output channel.
Tensor perFilter(Node &node, size_t input, int64_t rank) {
  return alongAxis(node.builder, node[input], 0, rank);
}

Tensor integerProduct(GraphBuilder &builder, const Tensor &left, const Tensor &leftZero,
                      const Tensor &right, const Tensor &rightZero) {
  Type sum = builder.getI32Type();
  Tensor rows = centered(builder, left, perRow(builder, leftZero), sum);
  return matmul(builder, rows, centered(builder, right, rightZero, sum));
}

/// Integer sums times the product of both scales.
Tensor rescale(GraphBuilder &builder, const Tensor &sums, const Tensor &left, const Tensor &right) {
  Tensor factor =
      apply(builder, {left, right}, [](Elements x) { return widen(x[0]) * widen(x[1]); });
  return times(builder, convert(builder, sums, factor.element), factor);
}

/// Integer sums to the type of `zero`. The scales are those of both factors, then that of the
/// result.
Tensor requantize(GraphBuilder &builder, const Tensor &sums, ArrayRef<Tensor> scales,
                  const Tensor &zero) {
  Tensor factor = apply(builder, scales, [&](Elements x) {
    Type real = builder.getF32Type();
    return convert(x[0], real) * convert(x[1], real) / convert(x[2], real);
  });
  return store(builder, times(builder, convert(builder, sums, factor.element), factor), zero,
               zero.element);
}

Tensors lowerMatMulInteger(Node &node) {
  return {integerProduct(node.builder, node[0], node[2], node[1], node[3])};
}

Tensors lowerQLinearMatMul(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor sums = integerProduct(builder, node[0], node[2], node[3], node[5]);
  return {requantize(builder, sums, {perRow(builder, node[1]), node[4], perRow(builder, node[6])},
                     perRow(builder, node[7]))};
}

Tensor integerConvolution(Node &node, size_t zero, size_t kernel, size_t kernelZero) {
  GraphBuilder &builder = node.builder;
  Type sum = builder.getI32Type();
  Tensor input = centered(builder, node[0], node.has(zero) ? node.scalar(zero) : Tensor(), sum);
  return convolve(
      node, input,
      centered(builder, node[kernel], perFilter(node, kernelZero, node[kernel].rank()), sum));
}

Tensors lowerQLinearConv(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor sums = integerConvolution(node, 2, 3, 5);
  int64_t rank = sums.rank() - 1;
  if (node.has(8))
    sums = plus(builder, sums, convert(builder, perFilter(node, 8, rank), sums.element));
  return {requantize(builder, sums, {node.scalar(1), perFilter(node, 4, rank), node.scalar(6)},
                     node.scalar(7))};
}

Tensors lowerMatMulIntegerToFloat(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor sums = integerProduct(builder, node[0], node[4], node[1], node[5]);
  Tensor real = plus(builder, rescale(builder, sums, perRow(builder, node[2]), node[3]), node[6]);
  return {convert(builder, real, node[2].element)};
}

Tensors lowerDynamicQuantizeMatMul(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensors left = quantizeDynamically(builder, node[0]);
  Tensor sums = integerProduct(builder, left[0], left[2], node[1], node[3]);
  return {plus(builder, rescale(builder, sums, left[1], node[2]), node[4])};
}

template <Reduction Kind>
Tensors lowerQLinearBinary(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor left = dequantize(builder, node[0], node[1], node[2]);
  Tensor real = apply(builder, {left, dequantize(builder, node[3], node[4], node[5])},
                      [](Elements x) { return combine(Kind, x[0], x[1]); });
  return {quantize(builder, real, node[6], node[7], node[0].element)};
}

Tensors lowerQLinearGlobalAveragePool(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t rank = node[0].rank();
  Dimensions axes = dimensionsBelow(rank, {0, node.flag("channels_last") ? rank - 1 : 1});
  Tensor means = meanOver(builder, dequantize(builder, node[0], node[1], node[2]), axes);
  return {quantize(builder, means, node[3], node[4], node[0].element)};
}

/// Rows of bytes to rows of `length` integers of `bits` bits, the lowest of each byte first.
Tensor unpackRows(GraphBuilder &builder, const Tensor &bytes, Size rows, Size length,
                  int64_t bits) {
  int64_t perByte = 8 / bits;
  Size width = divideRoundingUp(length, perByte);
  Tensor matrix = reshapeChecked(builder, bytes, {rows, width});
  if (builder.hasFailed() || perByte == 1)
    return matrix;
  Tensor codes = map(builder, {rows, width, perByte}, readInOrder(matrix), [&](Elements x) {
    Scalar shifted = x[0] >> numberOf(builder, loopIndex(builder, 2) * bits, x[0].type);
    return convert(shifted, builder.getIntegerType(bits, /*isSigned=*/false));
  });
  return truncate(builder, reshape(builder, codes, {rows, width * perByte}), 1, length);
}

/// The weights are (columns, blocks, bytes of a block), with a scale and a zero point for each
/// block.
Tensors lowerMatMulNBits(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t depth = node.positive("K");
  int64_t columns = node.positive("N");
  int64_t bits = node.positive("bits", 4);
  int64_t block = node.positive("block_size");
  node.get("accuracy_level");
  node.require(!node.has(4), "reordered groups (g_idx) are not supported");
  node.require(node[1].element == byteType(builder), "expected uint8 weights");
  if (!node.require(bits == 2 || bits == 4 || bits == 8, "expected 2, 4 or 8 bits"))
    return {};

  Size blocks = divideRoundingUp(depth, block);
  Shape perBlock = {columns, blocks, 1};
  Tensor codes = unpackRows(builder, node[1], columns, blocks * block, bits);
  Tensor zero = filled(builder, {}, builder.getF32Type(), 1 << (bits - 1));
  if (node.has(3))
    zero = reshapeChecked(builder,
                          node[3].element == byteType(builder)
                              ? unpackRows(builder, node[3], columns, blocks, bits)
                              : node[3],
                          perBlock);
  Tensor scale = reshapeChecked(builder, node[2], perBlock);
  if (node.hasFailed())
    return {};

  Tensor weights =
      dequantize(builder, reshape(builder, codes, {columns, blocks, block}), scale, zero);
  weights = truncate(builder, reshape(builder, weights, {columns, blocks * block}), 1, depth);
  Tensor sums = matmul(builder, widened(builder, node[0]), transpose(builder, weights, {1, 0}));
  return {convert(builder, plus(builder, sums, node[5]), node[0].element)};
}

} // namespace

constexpr Rules kQuantizationRules = {
    {"ConvInteger", "i3+ i3+ i? i?",
     [](Node &node) { return Tensors{integerConvolution(node, 2, 1, 3)}; }},
    {"DequantizeLinear", "N f N?", lowerDequantize},
    {"DynamicQuantizeLinear", "f",
     [](Node &node) { return quantizeDynamically(node.builder, node[0]); }},
    {"MatMulInteger", "i1+ i1+ i? i?", lowerMatMulInteger},
    {"QLinearConv", "i3+ f i i3+ f i f i i1?", lowerQLinearConv},
    {"QLinearMatMul", "i1+ f i i1+ f i f i", lowerQLinearMatMul},
    {"QuantizeLinear", "n n n?", lowerQuantize},
    {"com.microsoft.DequantizeLinear", "N f N?", lowerDequantize},
    {"com.microsoft.DynamicQuantizeMatMul", "F1+ i1+ F i? F1?", lowerDynamicQuantizeMatMul},
    {"com.microsoft.MatMulIntegerToFloat", "i1+ i1+ F F i? i? F1?", lowerMatMulIntegerToFloat},
    {"com.microsoft.MatMulNBits", "F1+ i F n? i? F1?", lowerMatMulNBits},
    {"com.microsoft.QLinearAdd", "I f I? I f I? f I?", lowerQLinearBinary<Reduction::Sum>},
    {"com.microsoft.QLinearGlobalAveragePool", "I2+ f I f I", lowerQLinearGlobalAveragePool},
    {"com.microsoft.QLinearMul", "I f I? I f I? f I?", lowerQLinearBinary<Reduction::Product>},
    {"com.microsoft.QuantizeLinear", "n n n?", lowerQuantize},
};

} // namespace tegula::onnx
