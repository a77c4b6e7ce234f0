// Quantizing, dequantizing, and the products of quantized tensors.
#include "compiler/import/onnx/lowering/operations.h"
#include "compiler/import/onnx/lowering/quantized_arithmetic.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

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

/// A parameter of a convolution's kernel has one element, or one for each output channel.
Tensor perFilter(Node &node, size_t input, int64_t rank) {
  return alongAxis(node.builder, node[input], 0, rank);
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

/// The sums are unsigned only if both factors are.
Tensors lowerMatMulInteger16(Node &node) {
  GraphBuilder &builder = node.builder;
  node.require(bitWidth(node[0].element) == 16 && bitWidth(node[1].element) == 16,
               "expected integers of 16 bits");
  Tensor sums = integerProduct(builder, node[0], {}, node[1], {});
  if (hasKind(node[0].element, kSigned) || hasKind(node[1].element, kSigned))
    return {sums};
  return {convert(builder, sums, builder.getIntegerType(32, /*isSigned=*/false))};
}

/// The bias is added to the integer sums. Without a scale of its own the result is f32.
Tensors lowerQGemm(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor left = node.flag("transA") ? transpose(builder, node[0], {1, 0}) : node[0];
  Tensor right = node.flag("transB") ? transpose(builder, node[3], {1, 0}) : node[3];
  Tensor leftScale = scaled(builder, node.scalar(1), node.number("alpha", 1));
  Tensor leftZero = node.scalar(2);
  Tensor rightScale = perColumn(node, 4, right.shape[1]);
  Tensor rightZero = perColumn(node, 5, right.shape[1]);
  node.require(node.has(7) == node.has(8),
               "expected both a scale and a zero point for the result, or neither");
  if (node.hasFailed())
    return {};

  Tensor sums = integerProduct(builder, left, leftZero, right, rightZero);
  if (node.has(6))
    sums = plus(builder, sums, convert(builder, node[6], sums.element));
  if (!node.has(7))
    return {rescale(builder, sums, leftScale, rightScale)};
  return {requantize(builder, sums, {leftScale, rightScale, node.scalar(7)}, node.scalar(8))};
}

/// From (directions, features, gates) to the floats of an LSTM. The scale, and the zero point after
/// it, have an element for each direction, or a row.
Tensor recurrentWeights(Node &node, size_t codes, size_t scale) {
  GraphBuilder &builder = node.builder;
  const Shape &shape = node[codes].shape;
  auto spread = [&](const Tensor &parameter) {
    return reshapeChecked(builder, parameter, {shape[0], 1, parameter.rank() == 1 ? 1 : shape[2]});
  };
  Tensor scales = spread(node[scale]);
  Tensor zeros = spread(node[scale + 1]);
  if (node.hasFailed())
    return node[codes];
  return transpose(builder, dequantize(builder, node[codes], scales, zeros), {0, 2, 1});
}

/// Only the weights are quantized. ONNX Runtime also rounds the input and each state to bytes.
Tensors lowerDynamicQuantizeLSTM(Node &node) {
  Tensors inputs(ArrayRef(node.inputs).take_front(8));
  inputs[1] = recurrentWeights(node, 1, 8);
  inputs[2] = recurrentWeights(node, 2, 10);
  return node.lowerAs("LSTM", inputs);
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
    {"com.microsoft.DynamicQuantizeLSTM", "F3 i3 i3 F2? i1? F3? F3? F2? F1+ i1+ F1+ i1+",
     lowerDynamicQuantizeLSTM},
    {"com.microsoft.DynamicQuantizeMatMul", "F1+ i1+ F i? F1?", lowerDynamicQuantizeMatMul},
    {"com.microsoft.MatMulInteger16", "i1+ i1+", lowerMatMulInteger16},
    {"com.microsoft.MatMulIntegerToFloat", "i1+ i1+ F F i? i? F1?", lowerMatMulIntegerToFloat},
    {"com.microsoft.QGemm", "i2 f i i2 f i? i? f? i?", lowerQGemm},
    {"com.microsoft.QuantizeLinear", "n n n?", lowerQuantize},
};

} // namespace tegula::onnx
