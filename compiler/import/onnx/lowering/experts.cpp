// ONNX Runtime's mixtures of experts.
//
// Each choice of an expert by a token is a row. The rows are sorted by expert into tiles, and the
// tiles are a batch of products that pick their weights from the stack, which reads only the chosen
// matrices (weights/picks.h).
#include "compiler/import/builder/compaction.h"
#include "compiler/import/builder/ordered.h"
#include "compiler/import/onnx/lowering/operations.h"
#include "compiler/import/onnx/lowering/quantized_arithmetic.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

/// Half a tile of each expert is padding on average. A guess between that and reading the weights
/// again. With no more rows than experts, a tile is one row.
constexpr int64_t kTileRows = 16;

/// (expert, output, input), and (expert, output) or absent.
struct Projection {
  Tensor weights;
  Tensor bias;
};

struct Experts {
  Projection first;
  Projection last;
  /// What the activation of the first is multiplied by. Absent if there is none, or if the first
  /// has the rows of both.
  Projection linear;
};

/// Both are (token, choice).
struct Routing {
  Tensor experts;
  Tensor weights;
};

struct Tiles {
  /// (tile, row): the token. Padding repeats the first.
  Tensor tokens;
  /// (tile)
  Tensor experts;
  /// (token, choice): the row-major number of its row.
  Tensor places;
};

/// `gather` along the first axis, by positions that need no check.
Tensor take(GraphBuilder &builder, const Tensor &table, const Tensor &positions) {
  Shape shape = positions.shape;
  llvm::append_range(shape, llvm::drop_begin(table.shape));
  return map(builder, shape, readInOrder(positions), [&](Elements position) {
    Sizes at = pick(loopIndices(builder, std::ssize(shape)),
                    axesFrom(positions.rank(), std::ssize(shape)));
    at.insert(at.begin(), clampInto(toIndex(position[0]), table.shape[0]));
    return extract(builder, table, at);
  });
}

/// `weights` are those of all experts, by default the softmax of the scores.
Routing route(Node &node, Tensor weights, bool normalizes) {
  GraphBuilder &builder = node.builder;
  node.require(!node.flag("use_sparse_mixer"), "the sparse mixer is not supported");
  Tensor scores = widened(builder, node[1]);
  weights = weights.value ? widened(builder, weights) : layers::softmax(builder, scores, 1);
  builder.unify(weights.shape, scores.shape, "the router's weights and its scores");
  Tensors best = topK(builder, scores, 1, node.positive("k", 1), builder.getI64Type(),
                      [](Scalar score) { return totalOrderKey(score + 0.0); });
  if (node.hasFailed())
    return {};

  Tensor chosen = map(builder, best[1], [&](Scalar expert) {
    return extract(builder, weights, {loopIndex(builder, 0), toIndex(expert)});
  });
  if (normalizes)
    chosen = applyTo(builder, {chosen, reduceOver(builder, Reduction::Sum, chosen, 1)},
                     [](Elements x) { return select(equal(x[1], 0), x[1], x[0] / x[1]); });
  return {best[1], chosen};
}

Tiles sortIntoTiles(GraphBuilder &builder, const Tensor &choices, Size expertCount) {
  Tensor experts = flatten(builder, choices);
  Size count = experts.shape[0];
  Size rows = select(builder.lessOrEqual(count, expertCount), 1, kTileRows);
  auto number = [&](Size index) { return numberOf(builder, index, experts.element); };

  Tensor isChosen = map(builder, {expertCount, count}, readAlong(experts, 1),
                        [&](Elements x) { return equal(x[0], number(loopIndex(builder, 0))); });
  Tensor ranks = runningCount(builder, isChosen, 1);
  Tensor totals = reduceOver(builder, Reduction::Sum, convert(builder, isChosen, ranks.element), 1);
  Tensor tileCounts = map(builder, flatten(builder, totals), [&](Scalar total) {
    return number(divideRoundingUp(toIndex(total), rows));
  });
  Tensor ends = runningCount(builder, tileCounts, 0);
  Tensor places = map(builder, experts, [&](Scalar chosen) {
    Size expert = toIndex(chosen);
    Scalar firstTile = extract(builder, ends, expert) - extract(builder, tileCounts, expert);
    return firstTile * number(rows) + extract(builder, ranks, {expert, loopIndex(builder, 0)}) - 1;
  });

  Size tiles = clampInto(toIndex(extract(builder, ends, expertCount - 1)), count + 1);
  Tensor choiceAt = place(builder, iota(builder, count, experts.element, 0), places, tiles * rows);
  choiceAt = reshape(builder, choiceAt, {tiles, rows});
  return {map(builder, choiceAt, [&](Scalar choice) { return choice / number(choices.shape[1]); }),
          take(builder, experts, sliceAt(builder, choiceAt, 1, 0)),
          reshape(builder, places, choices.shape)};
}

Tensor project(GraphBuilder &builder, const Tensor &rows, const Projection &projection,
               const Tensor &experts) {
  Tensor sums = sumOfProducts(builder, "trk,tnk->trn", rows,
                              widened(builder, take(builder, projection.weights, experts)));
  if (!projection.bias.value)
    return sums;
  return plus(builder, sums, unsqueeze(builder, take(builder, projection.bias, experts), 1));
}

/// The gate and the linear part, where one product has made both.
Tensors splitFused(GraphBuilder &builder, const Tensor &both, bool isInterleaved) {
  int64_t axis = isInterleaved ? 3 : 2;
  Shape shape = withSize(both.shape, 2, divideEvenly(builder, both.shape[2], 2));
  shape.insert(shape.begin() + axis, 2);
  if (builder.hasFailed())
    return {both, both};
  Tensor pairs = reshape(builder, both, shape);
  return {sliceAt(builder, pairs, axis, 0), sliceAt(builder, pairs, axis, 1)};
}

/// Of the first projection, and of the linear one if there is one.
Tensor activate(Node &node, Tensors parts) {
  StringRef name = node.choice("activation_type",
                               {"relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"});
  double alpha = node.number("activation_alpha", 1);
  double beta = node.number("activation_beta", 0);
  double limit = node.number("swiglu_limit", kInfinity);
  bool limitsLast = node.flag("swiglu_limit_after_activation");
  bool isInterleaved = node.integer("swiglu_fusion", 0) != 2;
  if (name.ends_with("glu") && parts.size() == 1)
    parts = splitFused(node.builder, parts[0], isInterleaved);

  return applyTo(node.builder, parts, [&](Elements x) {
    if (name == "swiglu") {
      auto limited = [&](Scalar gate) { return minimum(gate, gate.constant(limit)); };
      Scalar gate = limitsLast ? x[0] : limited(x[0]);
      gate = gate * logistic(gate * alpha);
      return (limitsLast ? limited(gate) : gate) * (clamp(x[1], -limit, limit) + beta);
    }
    Scalar gate = name.starts_with("relu") ? relu(x[0])
                  : name.starts_with("ge") ? gelu(x[0], /*usesTanh=*/true)
                  : name == "silu"         ? x[0] * logistic(x[0])
                                           : x[0];
    gate = name == "relu2" ? gate * gate : gate;
    return x.size() == 2 ? gate * x[1] : gate;
  });
}

Tensors mix(Node &node, const Experts &experts, const Routing &routing) {
  GraphBuilder &builder = node.builder;
  const Shape &shape = node[0].shape;
  Size tokens = builder.unify(product(ArrayRef(shape).drop_back()), node[1].shape[0],
                              "the tokens and the router's rows");
  Size expertCount = node[1].shape[1];
  for (const Projection *projection : {&experts.first, &experts.last, &experts.linear}) {
    const Shape &stack = projection->weights.shape;
    if (projection->weights.value)
      expertCount = builder.unify(stack[0], expertCount, "the experts and the router's scores");
    if (projection->bias.value && node.require(!stack.empty(), "a bias has no weights"))
      builder.unify(projection->bias.shape, {stack[0], stack[1]}, "a bias and its weights");
  }
  if (node.hasFailed())
    return {};

  Tiles tiles = sortIntoTiles(builder, routing.experts, expertCount);
  Tensor inputs = reshape(builder, widened(builder, node[0]), {tokens, shape.back()});
  Tensor rows = take(builder, inputs, tiles.tokens);
  Tensors parts = {project(builder, rows, experts.first, tiles.experts)};
  if (experts.linear.weights.value)
    parts.push_back(project(builder, rows, experts.linear, tiles.experts));
  rows = project(builder, activate(node, parts), experts.last, tiles.experts);
  if (node.hasFailed())
    return {};

  rows = reshape(builder, rows, {product(tiles.tokens.shape), rows.shape[2]});
  Tensor weighed =
      times(builder, take(builder, rows, tiles.places), unsqueeze(builder, routing.weights, 2));
  Tensor sums = reshapeChecked(builder, reduceOver(builder, Reduction::Sum, weighed, 1), shape);
  return {convert(builder, sums, node[0].element)};
}

Tensors lowerMoE(Node &node) {
  return mix(node, {{node[2], node[3]}, {node[4], node[5]}, {node[6], node[7]}},
             route(node, {}, node.flag("normalize_routing_weights")));
}

/// The projection of that number, from 0. Its scales are for whole rows, or for blocks of them.
Projection dequantizeProjection(Node &node, size_t number) {
  GraphBuilder &builder = node.builder;
  size_t input = 2 + (3 * number);
  const Tensor &bytes = node[input];
  const Tensor &scales = node[input + 1];
  Tensor zeros = node[11 + number];
  int64_t bits = node.positive("fc" + std::to_string(number + 1) + "_expert_weight_bits",
                               node.positive("expert_weight_bits", 4));
  if (!bytes.value || !node.require(bits == 2 || bits == 4 || bits == 8, "expected 2, 4 or 8 bits"))
    return {{}, node[input + 2]};
  if (!node.require(scales.value && bytes.element == byteType(builder) &&
                        (!zeros.value || zeros.element == bytes.element),
                    "expected uint8 weights with scales"))
    return {};

  Shape shape = withSize(bytes.shape, 2, bytes.shape[2] * (8 / bits));
  Size rows = shape[0] * shape[1];
  Size blocks = scales.rank() == 3 ? scales.shape[2] : 1;
  Size block = divideEvenly(builder, shape[2], blocks);
  if (zeros.value)
    zeros = zeros.rank() == 3 ? unpackRows(builder, zeros, rows, blocks, bits)
                              : unpackRows(builder, zeros, shape[0], shape[1], bits);
  Tensor reals = dequantizeBlocks(builder, bytes, scales, zeros, {rows, blocks, block}, bits);
  return {node.hasFailed() ? reals : reshape(builder, reals, shape), node[input + 2]};
}

/// As on ONNX Runtime's CPU provider, the weights that the scores give always add up to 1.
Tensors lowerQMoE(Node &node) {
  node.choice("quant_type", {"int"});
  node.get("accuracy_level");
  node.get("block_size");
  node.require(node.integer("weights_prepacked", 0) <= 0,
               "weights packed for one device are not supported");
  Experts experts = {dequantizeProjection(node, 0), dequantizeProjection(node, 1),
                     dequantizeProjection(node, 2)};
  if (node.hasFailed())
    return {};
  bool normalizes = node.flag("normalize_routing_weights") || !node.has(14);
  return mix(node, experts, route(node, node[14], normalizes));
}

} // namespace

constexpr Rules kExpertRules = {
    {"com.microsoft.MoE", "F2+ F2 F3 F2? F3 F2? F3? F2?", lowerMoE},
    {"com.microsoft.QMoE", "F2+ F2 i3 f2+ F2? i3 f2+ F2? i3? f2+? F2? i2+? i2+? i2+? F2?",
     lowerQMoE},
};

} // namespace tegula::onnx
