// RNN, GRU, LSTM and linear attention. The state is at least f32.
#include "compiler/import/layers/recurrent.h"

#include "compiler/import/builder/loops.h"
#include "compiler/import/onnx/lowering/node.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

struct ActivationKind {
  StringRef name;
  /// The defaults of those that it takes.
  std::optional<double> alpha;
  std::optional<double> beta;
  Scalar (*formula)(Scalar, double alpha, double beta);
};

constexpr ActivationKind kActivations[] = {
    {"Sigmoid", {}, {}, [](Scalar x, double, double) { return logistic(x); }},
    {"Tanh", {}, {}, [](Scalar x, double, double) { return hyperbolicTangent(x); }},
    {"Relu", {}, {}, [](Scalar x, double, double) { return relu(x); }},
    {"Affine", 1, 0, [](Scalar x, double a, double b) { return x * a + b; }},
    {"LeakyRelu", 0.01, {}, [](Scalar x, double a, double) { return select(x < 0, x * a, x); }},
    {"ThresholdedRelu",
     1,
     {},
     [](Scalar x, double a, double) { return select(x > a, x, x.constant(0)); }},
    {"ScaledTanh", 1, 1, [](Scalar x, double a, double b) { return hyperbolicTangent(x * b) * a; }},
    {"HardSigmoid", 0.2, 0.5, [](Scalar x, double a, double b) { return clamp(x * a + b, 0, 1); }},
    {"Elu", 1, {}, [](Scalar x, double a, double) { return elu(x, a); }},
    {"Softsign", {}, {}, [](Scalar x, double, double) { return x / (absolute(x) + 1); }},
    {"Softplus", {}, {}, [](Scalar x, double, double) { return softplus(x); }},
};

using Activation = std::function<Scalar(Scalar)>;

/// Those of all directions. Each takes the next alpha and beta, if it has a use for them. An LSTM's
/// third is not clipped.
SmallVector<Activation> readActivations(Node &node, ArrayRef<StringRef> defaults,
                                        size_t directions) {
  SmallVector<StringRef> names = node.strings("activations");
  for (size_t number = names.empty() ? 0 : directions; number < directions; ++number)
    llvm::append_range(names, defaults);
  node.require(names.size() >= defaults.size() * directions, "there are too few activations");

  ArrayRef<float> alphas = node.numbers("activation_alpha");
  ArrayRef<float> betas = node.numbers("activation_beta");
  auto take = [](ArrayRef<float> &given, std::optional<double> fallback) {
    return fallback && !given.empty() ? given.consume_front() : fallback.value_or(0);
  };
  double clip = node.number("clip", kInfinity);
  SmallVector<Activation> activations;
  for (StringRef name : names) {
    const ActivationKind *kind = llvm::find_if(kActivations, [&](const ActivationKind &each) {
      return each.name.equals_insensitive(name);
    });
    if (!node.require(kind != std::end(kActivations), "unknown activation '" + name + "'"))
      break;
    double alpha = take(alphas, kind->alpha);
    double beta = take(betas, kind->beta);
    double limit = activations.size() % defaults.size() == 2 ? kInfinity : clip;
    activations.push_back([=](Scalar x) {
      return kind->formula(limit < kInfinity ? clamp(x, -limit, limit) : x, alpha, beta);
    });
  }
  return activations;
}

/// The inputs with time before the batch, in at least f32, and with their shapes checked.
Tensors prepareInputs(Node &node, int64_t gates, int64_t directions) {
  GraphBuilder &builder = node.builder;
  Tensors inputs = node.inputs;
  inputs.resize(8);
  for (size_t number : {0, 5, 6})
    if (node.flag("layout") && node.has(number))
      inputs[number] = moveAxis(builder, inputs[number], 0, 1);

  Size batch = inputs[0].shape[1];
  Size hidden = node.get("hidden_size") ? node.positive("hidden_size") : inputs[2].shape[2];
  Size rows = hidden * gates;
  Shape shapes[] = {inputs[0].shape,
                    {directions, rows, inputs[0].shape[2]},
                    {directions, rows, hidden},
                    {directions, rows * 2},
                    {batch},
                    {directions, batch, hidden},
                    {directions, batch, hidden},
                    {directions, hidden * 3}};
  for (auto [number, input, shape] : llvm::enumerate(inputs, shapes))
    if (input.value)
      input =
          reshape(builder, widened(builder, input),
                  builder.unify(input.shape, shape, "input " + Twine(number) + " and the layer"));
  if (node.has(4))
    checkIndices(builder, node[4], 0, inputs[0].shape[0] + 1);
  return inputs;
}

/// `defaults` are the activations of one direction.
Tensors lowerLayer(Node &node, int64_t gates, ArrayRef<StringRef> defaults) {
  GraphBuilder &builder = node.builder;
  StringRef direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = direction == "bidirectional" ? 2 : 1;
  SmallVector<Activation> activations = readActivations(node, defaults, directions);
  Tensors inputs = prepareInputs(node, gates, directions);
  size_t states = gates == 4 ? 2 : 1;

  // The outputs of all times, then each last state, with a part for each direction.
  std::vector<Tensors> parts(states + 1);
  for (int64_t number = 0; number < directions && !node.hasFailed(); ++number) {
    auto own = [&](size_t input) {
      return node.has(input) ? sliceAt(builder, inputs[input], 0, number) : Tensor();
    };
    layers::Recurrence layer{.gates = dimensionsBelow(gates),
                             .activations = llvm::to_vector<3>(
                                 ArrayRef(activations).drop_front(number * defaults.size())),
                             .inputWeights = own(1),
                             .stateWeights = own(2),
                             .peepholes = own(7),
                             .lengths = node[4],
                             .isBackward = direction == "reverse" || number == 1,
                             .resetsLast = gates == 3 && node.flag("linear_before_reset"),
                             .isCoupled = gates == 4 && node.flag("input_forget")};
    if (Size rows = inputs[1].shape[1]; node.has(3)) {
      layer.inputBias = truncate(builder, own(3), 0, rows);
      layer.stateBias = sliceAlong(builder, own(3), 0, rows, rows);
    }

    Tensors initial;
    for (size_t input = 5; input < 5 + states; ++input)
      initial.push_back(node.has(input) ? own(input)
                                        : filled(builder, {inputs[0].shape[1], inputs[2].shape[2]},
                                                 inputs[0].element, 0));
    Tensors results = recur(builder, layer, inputs[0], initial);
    for (auto [place, result] : llvm::enumerate(results))
      parts[(place + 1) % parts.size()].push_back(unsqueeze(builder, result, result.rank() - 2));
  }
  if (node.hasFailed())
    return {};

  Tensors outputs;
  for (const Tensors &part : parts) {
    int64_t batch = part[0].rank() - 2;
    Tensor whole = convert(builder, join(builder, part, batch - 1), node[0].element);
    outputs.push_back(node.flag("layout") ? moveAxis(builder, whole, batch, 0) : whole);
  }
  return outputs;
}

/// From (batch, time, heads * features) to f32 of (batch, time, heads * repeats, features).
Tensor unpackHeads(GraphBuilder &builder, const Tensor &tensor, const Shape &leading, int64_t heads,
                   int64_t repeats = 1) {
  Shape shape =
      builder.unify(ArrayRef(tensor.shape).take_front(2), leading, "the batches and times");
  shape.append({heads, 1, divideEvenly(builder, tensor.shape[2], heads)});
  if (builder.hasFailed())
    return undefined(builder, ArrayRef(shape).drop_front(), builder.getF32Type());
  Tensor split = reshape(builder, convert(builder, tensor, builder.getF32Type()), shape);
  return reshape(builder, broadcastTo(builder, split, withSize(shape, 3, repeats)),
                 {shape[0], shape[1], heads * repeats, shape[4]});
}

/// Each head's state is a matrix that maps keys to values. It decays, and learns each new pair.
Tensors lowerLinearAttention(Node &node) {
  GraphBuilder &builder = node.builder;
  StringRef update = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  int64_t queryHeads = node.positive("q_num_heads");
  int64_t keyHeads = node.positive("kv_num_heads");
  int64_t heads = node.integer("v_num_heads", 0) == 0 ? keyHeads : node.positive("v_num_heads");
  double scale = node.number("scale", 0);
  node.get("chunk_size");
  node.require(node.has(4) == update.starts_with("gated") &&
                   node.has(5) == update.ends_with("delta"),
               "the decay and the rate that are given do not fit the rule " + update);
  if (!node.require(queryHeads % keyHeads == 0 && heads % keyHeads == 0 &&
                        (heads == keyHeads || queryHeads == keyHeads),
                    "the numbers of heads do not fit"))
    return {};

  Shape leading(ArrayRef(node[0].shape).take_front(2));
  Tensor queries = unpackHeads(builder, node[0], leading, queryHeads, heads / keyHeads);
  Tensor keys = unpackHeads(builder, node[1], leading, keyHeads, heads / keyHeads);
  Tensor values = unpackHeads(builder, node[2], leading, heads);
  Tensor decays = node.has(4) ? unpackHeads(builder, node[4], leading, heads) : Tensor();
  Tensor rates = node.has(5) ? unsqueeze(builder, node[5], 3) : Tensor();
  if (node.has(5))
    builder.unify(ArrayRef(rates.shape).take_front(2), leading, "the batches and times");
  Shape shape = {leading[0], heads, keys.shape[3], values.shape[3]};
  Tensor initial = node.has(3) ? convert(builder, node[3], keys.element)
                               : filled(builder, shape, keys.element, 0);
  builder.unify(initial.shape, shape, "the state and the heads");
  Shape grouped = {leading[0], heads, queryHeads / keyHeads, queries.shape[3]};

  Tensors results = iterate(builder, leading[1], {initial}, [&](Size time, const Tensors &old) {
    auto now = [&](const Tensor &tensor) { return sliceAt(builder, tensor, 1, time); };
    Tensor state = old[0];
    Tensor value = now(values);
    if (decays.value)
      state = times(builder, state, unsqueeze(builder, map(builder, now(decays), exponential), 3));
    if (rates.value)
      value = applyTo(
          builder, {value, sumOfProducts(builder, "bhkv,bhk->bhv", state, now(keys)), now(rates)},
          [](Elements x) { return x[2] * (x[0] - x[1]); });
    state =
        applyTo(builder, {state, unsqueeze(builder, now(keys), 3), unsqueeze(builder, value, 2)},
                [](Elements x) { return x[0] + x[1] * x[2]; });
    Tensors next = {state, sumOfProducts(builder, "bhgk,bhkv->bhgv",
                                         reshape(builder, now(queries), grouped), state)};
    if (node.wants(2))
      next.push_back(state);
    return next;
  });
  if (node.hasFailed())
    return {};

  Tensor output = map(builder, moveAxis(builder, results[1], 0, 1), [&](Scalar x) {
    return convert(scale != 0 ? x * scale : x / squareRoot(numberOf(builder, shape[2], x.type)),
                   node[0].element);
  });
  Type stored = node[node.has(3) ? 3 : 0].element;
  return {reshape(builder, output, {leading[0], leading[1], queries.shape[2] * shape[3]}),
          convert(builder, results[0], stored),
          node.wants(2) ? convert(builder, moveAxis(builder, results[2], 0, 1), stored) : Tensor()};
}

} // namespace

constexpr Rules kRecurrentRules = {
    {"GRU", "F3 F3 F3 F2? i1? F3?",
     [](Node &node) { return lowerLayer(node, 3, {"Sigmoid", "Tanh"}); }},
    {"LSTM", "F3 F3 F3 F2? i1? F3? F3? F2?",
     [](Node &node) { return lowerLayer(node, 4, {"Sigmoid", "Tanh", "Tanh"}); }},
    {"LinearAttention", "F3 F3 F3 f4? f3? f3?", lowerLinearAttention},
    {"RNN", "F3 F3 F3 F2? i1? F3?", [](Node &node) { return lowerLayer(node, 1, {"Tanh"}); }},
};

} // namespace tegula::onnx
