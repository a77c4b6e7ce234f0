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

Tensors lowerBiasSplitGelu(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t last = node[0].rank() - 1;
  Size half = divideEvenly(builder, node[0].shape[last], 2);
  Tensors halves = splitAlong(builder, plus(builder, node[0], node[1]), last, {half, half},
                              "the halves and the whole");
  return {applyTo(builder, halves, [](Elements x) { return x[0] * gelu(x[1], false); })};
}

Tensors lowerBiasAdd(Node &node) {
  return {plus(node.builder, plus(node.builder, node[0], node[1]), node[2])};
}

Tensors lowerGatedAdd(Node &node) {
  return {plus(node.builder, node[0], times(node.builder, node[1], node[2]))};
}

/// Gives the logarithms of the decays, and the rates.
Tensors lowerLinearAttentionGate(Node &node) {
  GraphBuilder &builder = node.builder;
  return {applyTo(builder, {node[0], node[1], node[2]},
                  [](Elements x) { return x[2] * softplus(x[0] + x[1]); }),
          node.has(3) ? applyTo(builder, node[3], [](Elements x) { return logistic(x[0]); })
                      : Tensor()};
}

/// Each run of as many elements as the scale has is normalized alone.
Tensors lowerGatedRmsNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  bool isSigmoid = node.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  int64_t rank = node[0].rank();
  Size run = node[1].shape[0];
  Shape shape = withSize(node[0].shape, rank - 1, divideEvenly(builder, node[0].shape.back(), run));
  shape.push_back(run);
  if (node.hasFailed())
    return {};

  layers::Norm norm{node.number("epsilon", 1e-5), node[1], {}, /*centers=*/false};
  Tensor normal = layers::normalize(builder, reshape(builder, node[0], shape), rank, norm).tensor;
  Tensor gated =
      applyTo(builder, {reshape(builder, normal, node[0].shape), node[2]}, [&](Elements x) {
        return x[0] * (isSigmoid ? logistic(x[1]) : x[1] * logistic(x[1]));
      });
  return {convert(builder, gated, node[0].element)};
}

/// What may be added first is an image or a vector for each one, and then a bias. Gives that sum
/// too.
Tensors lowerGroupNorm(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t channels = node.flag("channels_last", true) ? 3 : 1;
  Tensor skip = node[3];
  if (skip.rank() == 2)
    skip = reshape(builder, skip, withSize({skip.shape[0], 1, 1, 1}, channels, skip.shape[1]));
  Tensor sum =
      plus(builder, plus(builder, node[0], skip), alongAxis(builder, node[4], channels, 4));
  Tensor normal =
      layers::normalizeGroups(builder, moveAxis(builder, sum, channels, 1), node.positive("groups"),
                              {node.number("epsilon", 1e-5), node[1], node[2]})
          .tensor;
  bool isActivated = node.flag("activation");
  return {map(builder, moveAxis(builder, normal, 1, channels),
              [&](Scalar x) { return convert(isActivated ? x * logistic(x) : x, sum.element); }),
          sum};
}

/// The kernel has its channels last too.
Tensors lowerChannelsLastConv(Node &node) {
  GraphBuilder &builder = node.builder;
  auto channelsFirst = [&](const Tensor &x) { return moveAxis(builder, x, x.rank() - 1, 1); };
  Tensors sums = node.lowerAs("Conv", {channelsFirst(node[0]), channelsFirst(node[1]), node[2]});
  return node.hasFailed() ? Tensors() : Tensors{moveAxis(builder, sums[0], 1, node[0].rank() - 1)};
}

/// For an operator that the default domain has since taken over. The given attributes are only
/// ONNX Runtime's, and must have these values.
Tensors lowerAsStandard(Node &node, ArrayRef<std::pair<StringRef, int64_t>> defaults) {
  for (auto [name, value] : defaults)
    node.require(node.integer(name, value) == value,
                 "only " + Twine(value) + " is supported as '" + name + "'");
  return node.lowerAs(node.rule.name.rsplit('.').second, node.inputs);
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
    {"com.microsoft.BiasAdd", "F1+ F1 F", lowerBiasAdd},
    {"com.microsoft.BiasGelu", "F F1", lowerGelu<false>},
    {"com.microsoft.BiasSplitGelu", "F1+ F1", lowerBiasSplitGelu},
    {"com.microsoft.CausalConvWithState", "a?*",
     [](Node &node) {
       return lowerAsStandard(node, {{"ndim", 1}, {"channels_last", 0}, {"state_window", 0}});
     }},
    {"com.microsoft.EmbedLayerNormalization", "i2 i2? F2 F2 F2? F1 F1 i2? i2?",
     lowerEmbedLayerNormalization},
    {"com.microsoft.FastGelu", "F F1?", lowerGelu<true>},
    {"com.microsoft.FusedConv", "F3+ F3+ F1? F?",
     [](Node &node) { return lowerActivatedProduct(node, "Conv"); }},
    {"com.microsoft.FusedGemm", "F2 F2 F?",
     [](Node &node) { return lowerActivatedProduct(node, "Gemm"); }},
    {"com.microsoft.GatedAdd", "F F F", lowerGatedAdd},
    {"com.microsoft.GatedRMSNorm", "F1+ F1 F", lowerGatedRmsNormalization},
    {"com.microsoft.Gelu", "F", lowerGelu<false>},
    {"com.microsoft.GroupNorm", "f4 f1 f1", lowerGroupNorm},
    {"com.microsoft.LinearAttention", "a?*",
     [](Node &node) { return lowerAsStandard(node, {{"state_window", 0}}); }},
    {"com.microsoft.LinearAttentionGate", "F3 f1 f1 F3?", lowerLinearAttentionGate},
    {"com.microsoft.NhwcConv", "F3+ F3+ F1?", lowerChannelsLastConv},
    {"com.microsoft.QEmbedLayerNormalization", "i2 i2? I2 I2 I2? I1 I1 i2? f f f? f f I I I? I I",
     lowerQEmbedLayerNormalization},
    {"com.microsoft.QuickGelu", "F", lowerQuickGelu},
    {"com.microsoft.SkipGroupNorm", "F4 f1 f1 F2+ F1?", lowerGroupNorm},
    {"com.microsoft.SkipLayerNormalization", "F1+ F F1 F1? F1?", lowerSkipLayerNormalization},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "F1+ F F1 F1?", lowerSkipRmsNormalization},
};

} // namespace tegula::onnx
