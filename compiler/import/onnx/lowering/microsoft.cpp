// The fused operators that ONNX Runtime's tools write, and their quantized forms. They are taken
// apart again, and fused with their neighbours like any others. Those for attention are in
// microsoft_attention.cpp.
#include "compiler/import/onnx/lowering/operations.h"
#include "compiler/import/onnx/lowering/quantized_arithmetic.h"

#include <array>

using namespace mlir;

namespace tegula::onnx {
namespace {

template <bool UsesTanh>
Tensors lowerGelu(Node &node) {
  return {applyTo(node.builder, plus(node.builder, node[0], node[1]),
                  [](Elements x) { return gelu(x[0], UsesTanh); })};
}

Tensors lowerQuickGelu(Node &node) {
  return {applyTo(node.builder, node[0],
                  [&](Elements x) { return x[0] * logistic(x[0] * node.number("alpha", 1.702)); })};
}

/// An operator that may follow a product, and the names of its attributes.
struct Activation {
  StringRef name;
  std::array<StringRef, 2> parameters = {};
};

constexpr Activation kActivations[] = {
    {"Clip", {"min", "max"}},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"HardSwish"},
    {"LeakyRelu", {"alpha"}},
    {"Relu"},
    {"Selu", {"alpha", "gamma"}},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", {"alpha"}},
};

/// The parameters are in one list, or else each is an attribute such as `activation_alpha`.
Tensors activate(Node &node, const Tensor &tensor) {
  StringRef name = node.string("activation");
  if (name.empty())
    return {tensor};
  const Activation *activation =
      llvm::find_if(kActivations, [&](const Activation &each) { return each.name == name; });
  if (!node.require(activation != std::end(kActivations), "unknown activation '" + name + "'"))
    return {};

  ArrayRef<float> listed = node.numbers("activation_params");
  SmallVector<NamedAttribute> attributes;
  for (StringRef parameter : activation->parameters) {
    if (parameter.empty())
      break;
    Attribute value = listed.empty() ? node.get(("activation_" + parameter).str())
                                     : node.builder.getF32FloatAttr(listed.consume_front());
    if (value)
      attributes.emplace_back(parameter, value);
  }
  node.require(listed.empty(), "there are too many parameters for " + name);
  return node.lowerAs(name, {tensor}, attributes);
}

/// A convolution may add a fourth input before its activation.
Tensors lowerActivatedProduct(Node &node, StringRef name) {
  Tensors sums = node.lowerAs(name, {node[0], node[1], node[2]});
  if (node.hasFailed())
    return {};
  return activate(node, plus(node.builder, sums[0], node[3]));
}

/// Gives the normalized sum, its mean, its inverse deviation and the sum itself.
Tensors normalizeSum(Node &node, const Tensor &sum, const Tensor &scale, const Tensor &shift,
                     bool centers) {
  layers::Normalized normal = layers::normalize(
      node.builder, sum, sum.rank() - 1, {node.number("epsilon", 1e-12), scale, shift, centers});
  return {convert(node.builder, normal.tensor, sum.element), normal.mean, normal.inverseDeviation,
          sum};
}

Tensors lowerSkipLayerNormalization(Node &node) {
  Tensor sum = plus(node.builder, plus(node.builder, node[0], node[4]), node[1]);
  return normalizeSum(node, sum, node[2], node[3], /*centers=*/true);
}

Tensors lowerSkipRmsNormalization(Node &node) {
  Tensor sum = plus(node.builder, plus(node.builder, node[0], node[3]), node[1]);
  return normalizeSum(node, sum, node[2], {}, /*centers=*/false);
}

/// `given` may be absent. `toReals` gets what was read of an input from 2 to 6, and its number.
Tensors embed(Node &node, const Tensor &given,
              function_ref<Tensor(const Tensor &, size_t)> toReals) {
  GraphBuilder &builder = node.builder;
  const Tensor &tokens = node[0];
  node.get("mask_index_type");
  if (!node.require(node.has(1) == node.has(4),
                    "expected both segments and their table, or neither"))
    return {};

  auto rowsOf = [&](size_t table, const Tensor &indices) {
    return toReals(gather(builder, node[table], indices, 0), table);
  };
  Tensor positions = given.value ? given : iota(builder, tokens.shape[1], builder.getI64Type(), 0);
  Tensor sum = rowsOf(2, tokens);
  sum = plus(builder, sum, rowsOf(3, positions));
  if (node.has(1))
    sum = plus(builder, sum, rowsOf(4, node[1]));
  Tensor scale = toReals(node[5], 5);
  Tensor shift = toReals(node[6], 6);

  Tensor mask = node.has(7) ? node[7] : filled(builder, tokens.shape, tokens.element, 0);
  Tensor ones =
      map(builder, mask, [&](Scalar x) { return convert(equal(x, 1), builder.getI32Type()); });
  return {normalizeSum(node, sum, scale, shift, /*centers=*/true)[0],
          flatten(builder, reduceOver(builder, Reduction::Sum, ones, 1)), sum};
}

Tensors lowerEmbedLayerNormalization(Node &node) {
  return embed(node, node[8], [](const Tensor &reals, size_t) { return reals; });
}

/// The scales of the inputs from 2 to 6 begin at input 8, and their zero points at 13.
Tensors lowerQEmbedLayerNormalization(Node &node) {
  if (!node.require(node.has(4) == node.has(10), "expected a scale with the table of segments"))
    return {};
  return embed(node, {}, [&](const Tensor &codes, size_t input) {
    return dequantizeWhole(node, codes, input + 6, input + 11);
  });
}

} // namespace

constexpr Rules kMicrosoftRules = {
    {"com.microsoft.BiasGelu", "F F1", lowerGelu<false>},
    {"com.microsoft.EmbedLayerNormalization", "i2 i2? F2 F2 F2? F1 F1 i2? i2?",
     lowerEmbedLayerNormalization},
    {"com.microsoft.FastGelu", "F F1?", lowerGelu<true>},
    {"com.microsoft.FusedConv", "F3+ F3+ F1? F?",
     [](Node &node) { return lowerActivatedProduct(node, "Conv"); }},
    {"com.microsoft.FusedGemm", "F2 F2 F?",
     [](Node &node) { return lowerActivatedProduct(node, "Gemm"); }},
    {"com.microsoft.Gelu", "F", lowerGelu<false>},
    {"com.microsoft.QEmbedLayerNormalization", "i2 i2? I2 I2 I2? I1 I1 i2? f f f? f f I I I? I I",
     lowerQEmbedLayerNormalization},
    {"com.microsoft.QuickGelu", "F", lowerQuickGelu},
    {"com.microsoft.SkipLayerNormalization", "F1+ F F1 F1? F1?", lowerSkipLayerNormalization},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "F1+ F F1 F1?", lowerSkipRmsNormalization},
};

} // namespace tegula::onnx
