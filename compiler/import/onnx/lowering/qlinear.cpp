// ONNX Runtime's quantized forms of ONNX's operators. Most dequantize their inputs, apply the float
// operator's rule and quantize the result.
#include "compiler/import/onnx/lowering/quantized_arithmetic.h"
#include "compiler/import/onnx/onnx.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

/// An input, whose scale and zero point are the next two.
Tensor realInput(Node &node, size_t input) {
  return dequantizeWhole(node, node[input], input + 1, input + 2);
}

/// Quantizes the first of `reals` with the input `scale`, and the zero point after it.
Tensors storedResult(Node &node, ArrayRef<Tensor> reals, size_t scale, Type element) {
  if (node.hasFailed())
    return {};
  Tensor zero = node.has(scale + 1) ? node.scalar(scale + 1) : Tensor();
  return {quantize(node.builder, reals[0], node.scalar(scale), zero, element)};
}

Tensors lowerUnary(Node &node, StringRef name) {
  return storedResult(node, node.lowerAs(name, {realInput(node, 0)}), 3, node[0].element);
}

Tensors lowerBinary(Node &node, StringRef name) {
  return storedResult(node, node.lowerAs(name, {realInput(node, 0), realInput(node, 3)}), 6,
                      node[0].element);
}

/// It has the opset of the softmax that it stands for, which says what its axis means.
Tensors lowerSoftmax(Node &node) {
  GraphBuilder &builder = node.builder;
  NamedAttribute axis("axis", builder.getI64IntegerAttr(node.integer("axis", -1)));
  NamedAttribute opset(kOpsetAttr, builder.getI64IntegerAttr(node.integer("opset")));
  return storedResult(node, node.lowerAs("Softmax", {realInput(node, 0)}, {axis, opset}), 3,
                      node[0].element);
}

/// For a rule that wants the channels of its first input and its result along axis 1.
Tensors withChannelsFirst(Node &node, StringRef name, Tensors inputs, bool areChannelsLast) {
  if (!areChannelsLast)
    return node.lowerAs(name, inputs);
  int64_t last = inputs[0].rank() - 1;
  inputs[0] = moveAxis(node.builder, inputs[0], last, 1);
  Tensors results = node.lowerAs(name, inputs);
  if (node.hasFailed())
    return {};
  return {moveAxis(node.builder, results[0], 1, last)};
}

Tensors lowerPool(Node &node, StringRef name) {
  Tensors means = withChannelsFirst(node, name, {realInput(node, 0)}, node.flag("channels_last"));
  return storedResult(node, means, 3, node[0].element);
}

/// An input under the result's scale, which is the input `scale`, and zero point.
Tensor underScale(Node &node, size_t input, size_t scale) {
  auto areEqual = [&](size_t left, size_t right) {
    Tensor one = node.scalar(left);
    Tensor other = node.scalar(right);
    std::optional<double> known = node.hasFailed() ? std::nullopt : constantAt(node.builder, one);
    return known && known == constantAt(node.builder, other);
  };
  if (areEqual(input + 1, scale) && areEqual(input + 2, scale + 1))
    return node[input];
  Tensors stored = storedResult(node, realInput(node, input), scale, node[input].element);
  return node.hasFailed() ? node[input] : stored[0];
}

Tensors lowerWhere(Node &node) {
  return node.lowerAs("Where", {node[0], underScale(node, 1, 7), underScale(node, 4, 7)});
}

/// The scale and zero point of the result come first, and then each part with its own.
Tensors lowerConcat(Node &node) {
  Type element = node[1].element;
  Tensors parts;
  for (size_t input = 2; input < node.inputs.size(); input += 3) {
    if (!node.require(node.has(input + 2) && node[input].element == element &&
                          hasKind(node[input + 1].element, kFloat) &&
                          node[input + 2].element == element,
                      "expected a tensor of the result's type, its scale and its zero point from "
                      "input " +
                          Twine(input) + " on"))
      return {};
    parts.push_back(underScale(node, input, 0));
  }
  return node.lowerAs("Concat", parts);
}

} // namespace

constexpr Rules kQLinearRules = {
    {"com.microsoft.NhwcMaxPool", "i3+",
     [](Node &node) { return withChannelsFirst(node, "MaxPool", node.inputs, true); }},
    {"com.microsoft.QLinearAdd", "I f I? I f I? f I?",
     [](Node &node) { return lowerBinary(node, "Add"); }},
    {"com.microsoft.QLinearAveragePool", "I3+ f I? f I?",
     [](Node &node) { return lowerPool(node, "AveragePool"); }},
    {"com.microsoft.QLinearConcat", "f i n*", lowerConcat},
    {"com.microsoft.QLinearConv", "i3+ f i i3+ f i f i i1?",
     [](Node &node) {
       return withChannelsFirst(node, "QLinearConv", node.inputs, node.flag("channels_last"));
     }},
    {"com.microsoft.QLinearGlobalAveragePool", "I2+ f I f I",
     [](Node &node) { return lowerPool(node, "GlobalAveragePool"); }},
    {"com.microsoft.QLinearLeakyRelu", "I f I? f I?",
     [](Node &node) { return lowerUnary(node, "LeakyRelu"); }},
    {"com.microsoft.QLinearMul", "I f I? I f I? f I?",
     [](Node &node) { return lowerBinary(node, "Mul"); }},
    {"com.microsoft.QLinearReduceMean", "I f I? f I?",
     [](Node &node) { return lowerUnary(node, "ReduceMean"); }},
    {"com.microsoft.QLinearSigmoid", "I f I? f I?",
     [](Node &node) { return lowerUnary(node, "Sigmoid"); }},
    {"com.microsoft.QLinearSoftmax", "I1+ f I? f I", lowerSoftmax},
    {"com.microsoft.QLinearWhere", "b I f I I f I f I", lowerWhere},
};

} // namespace tegula::onnx
