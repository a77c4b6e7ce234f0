// RNN, GRU, LSTM and linear attention: a host loop over time, around a few loop nests.
//
// What does not depend on the state, the product of all inputs with their weights, is done once
// before the loop. The state is at least f32.
#include "compiler/import/onnx/lowering/loops.h"
#include "compiler/import/onnx/lowering/operations.h"

#include <mlir/Dialect/Math/IR/Math.h>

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
    {"Relu", {}, {}, [](Scalar x, double, double) { return maximum(x, x.constant(0)); }},
    {"Affine", 1, 0, [](Scalar x, double a, double b) { return x * a + b; }},
    {"LeakyRelu", 0.01, {}, [](Scalar x, double a, double) { return select(x < 0, x * a, x); }},
    {"ThresholdedRelu",
     1,
     {},
     [](Scalar x, double a, double) { return select(x > a, x, x.constant(0)); }},
    {"ScaledTanh", 1, 1, [](Scalar x, double a, double b) { return hyperbolicTangent(x * b) * a; }},
    {"HardSigmoid", 0.2, 0.5, [](Scalar x, double a, double b) { return clamp(x * a + b, 0, 1); }},
    {"Elu",
     1,
     {},
     [](Scalar x, double a, double) { return select(x < 0, compute<math::ExpM1Op>(x) * a, x); }},
    {"Softsign", {}, {}, [](Scalar x, double, double) { return x / (absolute(x) + 1); }},
    {"Softplus",
     {},
     {},
     [](Scalar x, double, double) {
       return maximum(x, x.constant(0)) + compute<math::Log1pOp>(exponential(-absolute(x)));
     }},
};

struct Activation {
  const ActivationKind *kind;
  double alpha;
  double beta;
  double limit;

  Scalar unclipped(Scalar x) const { return kind->formula(x, alpha, beta); }
  Scalar operator()(Scalar x) const {
    return unclipped(limit < kInfinity ? clamp(x, -limit, limit) : x);
  }
};

/// Those of all directions. Each takes the next alpha and beta, if it has a use for them.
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
  SmallVector<Activation> activations;
  for (StringRef name : names) {
    const ActivationKind *kind = llvm::find_if(kActivations, [&](const ActivationKind &each) {
      return each.name.equals_insensitive(name);
    });
    if (node.require(kind != std::end(kActivations), "unknown activation '" + name + "'"))
      activations.push_back({kind, take(alphas, kind->alpha), take(betas, kind->beta),
                             node.number("clip", kInfinity)});
  }
  return activations;
}

/// One direction of a recurrent layer. A gate's rows of the weights are `hidden` apart.
struct Cell {
  Node &node;
  GraphBuilder &builder;
  Size hidden;
  ArrayRef<Activation> activations;
  Tensor recurrence;
  /// Each is absent if the node has none.
  Tensor recurrentBias = {};
  Tensor peepholes = {};

  Tensor gate(const Tensor &gates, int64_t number) const {
    return sliceAlong(builder, gates, gates.rank() - 1, hidden * number, hidden);
  }

  /// What the state adds to `count` gates from `first` on.
  Tensor feedBack(const Tensor &state, int64_t first, int64_t count) const {
    auto rows = [&](const Tensor &all) {
      return all.value ? sliceAlong(builder, all, 0, hidden * first, hidden * count) : all;
    };
    return plus(builder, sumOfProducts(builder, "bk,nk->bn", state, rows(recurrence)),
                rows(recurrentBias));
  }
};

Tensors stepPlain(const Cell &cell, const Tensor &input, const Tensors &state) {
  return {map(cell.builder, plus(cell.builder, cell.feedBack(state[0], 0, 1), input),
              cell.activations[0])};
}

/// The gates are update, reset and candidate.
Tensors stepGated(const Cell &cell, const Tensor &input, const Tensors &state) {
  GraphBuilder &builder = cell.builder;
  bool resetsLast = cell.node.flag("linear_before_reset");
  Tensor fed = cell.feedBack(state[0], 0, resetsLast ? 3 : 2);
  auto opening = [&](int64_t gate) {
    return map(builder, plus(builder, cell.gate(fed, gate), cell.gate(input, gate)),
               cell.activations[0]);
  };
  Tensor remembered = resetsLast ? times(builder, cell.gate(fed, 2), opening(1))
                                 : cell.feedBack(times(builder, state[0], opening(1)), 2, 1);
  return {
      applyTo(builder, {state[0], opening(0), cell.gate(input, 2), remembered}, [&](Elements x) {
        return (1 - x[1]) * cell.activations[1](x[2] + x[3]) + x[1] * x[0];
      })};
}

/// The gates are input, output, forget and candidate. The state is the output, then the memory.
Tensors stepLongShort(const Cell &cell, const Tensor &input, const Tensors &state) {
  GraphBuilder &builder = cell.builder;
  Tensor gates = plus(builder, cell.feedBack(state[0], 0, 4), input);
  auto opening = [&](int64_t gate, const Tensor &memory) {
    Tensor sum = cell.gate(gates, gate);
    if (cell.peepholes.value)
      sum = plus(builder, sum, times(builder, memory, cell.gate(cell.peepholes, gate)));
    return map(builder, sum, cell.activations[0]);
  };
  bool isCoupled = cell.node.flag("input_forget");
  Tensor memory =
      applyTo(builder, {state[1], opening(0, state[1]), opening(2, state[1]), cell.gate(gates, 3)},
              [&](Elements x) {
                return (isCoupled ? 1 - x[1] : x[2]) * x[0] + x[1] * cell.activations[1](x[3]);
              });
  return {applyTo(builder, {memory, opening(1, memory)},
                  [&](Elements x) { return x[1] * cell.activations[2].unclipped(x[0]); }),
          memory};
}

struct Layer {
  int64_t gates;
  size_t states;
  SmallVector<StringRef> activations;
  Tensors (*step)(const Cell &, const Tensor &, const Tensors &);
};

/// Gives the last states, then the outputs of all times. A sequence that has ended keeps its state.
Tensors runThroughTime(const Cell &cell, const Layer &layer, const Tensor &inputs,
                       const Tensors &initial, bool isBackward) {
  GraphBuilder &builder = cell.builder;
  Size length = inputs.shape[0];
  Tensor lengths = alongAxis(builder, cell.node[4], 0, 2);
  Tensors results = iterate(builder, length, initial, [&](Size number, const Tensors &state) {
    Size time = isBackward ? length - 1 - number : number;
    Tensors next = layer.step(cell, sliceAt(builder, inputs, 0, time), state);
    next.push_back(next[0]);
    if (!lengths.value)
      return next;
    Tensors idle = state;
    idle.push_back(filled(builder, state[0].shape, state[0].element, 0));
    for (auto [tensor, otherwise] : llvm::zip(next, idle))
      tensor = applyTo(builder, {tensor, otherwise, lengths}, [&](Elements x) {
        return select(builder.less(time, toIndex(x[2])), x[0], x[1]);
      });
    return next;
  });
  if (isBackward && !builder.hasFailed())
    results.back() = reverse(builder, results.back(), 0);
  return results;
}

/// The inputs with time before the batch, in at least f32, and with their shapes checked.
Tensors prepareInputs(Node &node, const Layer &layer, int64_t directions) {
  GraphBuilder &builder = node.builder;
  Tensors inputs = node.inputs;
  inputs.resize(8);
  for (size_t number : {0, 5, 6})
    if (node.flag("layout") && node.has(number))
      inputs[number] = moveAxis(builder, inputs[number], 0, 1);

  Size batch = inputs[0].shape[1];
  Size hidden = node.get("hidden_size") ? node.positive("hidden_size") : inputs[2].shape[2];
  Size rows = hidden * layer.gates;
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

Tensors lowerLayer(Node &node, const Layer &layer) {
  GraphBuilder &builder = node.builder;
  StringRef direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = direction == "bidirectional" ? 2 : 1;
  SmallVector<Activation> activations = readActivations(node, layer.activations, directions);
  Tensors inputs = prepareInputs(node, layer, directions);

  // The outputs of all times, then each last state, with a part for each direction.
  std::vector<Tensors> parts(layer.states + 1);
  for (int64_t number = 0; number < directions && !node.hasFailed(); ++number) {
    auto own = [&](size_t input) {
      return node.has(input) ? sliceAt(builder, inputs[input], 0, number) : Tensor();
    };
    Cell cell{node, builder, inputs[2].shape[2],
              ArrayRef(activations).drop_front(number * layer.activations.size()), own(2)};
    cell.peepholes = own(7);
    Tensor projected = sumOfProducts(builder, "tbk,nk->tbn", inputs[0], own(1));
    if (Size rows = projected.shape[2]; node.has(3)) {
      projected = plus(builder, projected, truncate(builder, own(3), 0, rows));
      cell.recurrentBias = sliceAlong(builder, own(3), 0, rows, rows);
    }

    Tensors initial;
    for (size_t input = 5; input < 5 + layer.states; ++input)
      initial.push_back(node.has(input) ? own(input)
                                        : filled(builder, {projected.shape[1], cell.hidden},
                                                 projected.element, 0));
    Tensors results =
        runThroughTime(cell, layer, projected, initial, direction == "reverse" || number == 1);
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

constexpr Rule kRules[] = {
    {"GRU", "F3 F3 F3 F2? i1? F3?",
     [](Node &node) { return lowerLayer(node, {3, 1, {"Sigmoid", "Tanh"}, stepGated}); }},
    {"LSTM", "F3 F3 F3 F2? i1? F3? F3? F2?",
     [](Node &node) {
       return lowerLayer(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, stepLongShort});
     }},
    {"LinearAttention", "F3 F3 F3 f4? f3? f3?", lowerLinearAttention},
    {"RNN", "F3 F3 F3 F2? i1? F3?",
     [](Node &node) { return lowerLayer(node, {1, 1, {"Tanh"}, stepPlain}); }},
};

} // namespace

ArrayRef<Rule> recurrentRules() {
  return kRules;
}

} // namespace tegula::onnx
