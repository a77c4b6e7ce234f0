// ONNX's own operators for attention.
#include "compiler/import/builder/padding.h"
#include "compiler/import/onnx/lowering/operations.h"

#include <array>

using namespace mlir;

namespace tegula::onnx {
namespace {

using namespace layers;

/// A mask that is too short hides the keys past its end.
Tensor extendMask(GraphBuilder &builder, Tensor mask, const Tensor &keys) {
  if (!hasKind(mask.element, kBoolean))
    mask = convert(builder, mask, widenedType(keys.element));
  Size missing = builder.resolve(keys.shape[2]) - builder.resolve(mask.shape.back());
  checkSize(builder, missing);
  if (builder.hasFailed())
    return mask;

  SmallVector<Padding> paddings(mask.rank());
  paddings.back().high = missing;
  mask = pad(builder, mask, paddings,
             [&] { return extreme(builder, mask.element, /*isHighest=*/false); });
  return reshape(builder, mask, withSize(mask.shape, mask.rank() - 1, keys.shape[2]));
}

Visibility readVisibility(Node &node, Size queryCount) {
  GraphBuilder &builder = node.builder;
  Visibility visibility{node.integer("left_window_size", -1),
                        node.integer("right_window_size", -1)};
  if (node.flag("is_causal"))
    visibility.after = 0;
  if (node.has(4))
    visibility.offset = vectorOf(builder, node[4].shape[2]);
  if (node.has(6)) {
    visibility.lengths = convert(builder, node[6], builder.getI64Type());
    visibility.offset = map(builder, visibility.lengths, [&](Scalar length) {
      return length - numberOf(builder, queryCount, length.type);
    });
  }
  return visibility;
}

/// ONNX's tests leave f16 no room for another rounding than that of the definition. Such scores
/// could overflow before they are scaled, so there each side takes a root of the scale.
void roundAsDefined(Node &node, Attention &attention) {
  GraphBuilder &builder = node.builder;
  attention.roundsScores = true;
  if (node.number("scale", 0) < 0)
    return;
  Size features = attention.queries.shape[3];
  for (Tensor *side : {&attention.queries, &attention.keys})
    *side = map(builder, *side, [&](Scalar x) {
      Scalar scale = attention.scale.value
                         ? extract(builder, attention.scale)
                         : 1 / squareRoot(numberOf(builder, features, builder.getF32Type()));
      return x * convert(squareRoot(scale), x.type);
    });
  attention.scale = filled(builder, {}, builder.getF32Type(), 1);
}

Tensors lowerAttention(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensors heads(ArrayRef(node.inputs).take_front(3));
  bool isPacked = heads[0].rank() == 3;
  for (auto [tensor, name] :
       llvm::zip(heads, std::array{"q_num_heads", "kv_num_heads", "kv_num_heads"})) {
    node.get(name);
    if (node.require(tensor.rank() == (isPacked ? 3 : 4), "expected rank 3, or 4, throughout") &&
        isPacked)
      tensor = splitHeads(builder, tensor, node.positive(name));
  }
  node.require(node.has(4) == node.has(5) && !(node.has(4) && node.has(6)),
               "expected past keys and past values, or the numbers of keys, or neither");
  int64_t exposed = node.integer("qk_matmul_output_mode", 0);
  Type element = heads[0].element;
  Type precision =
      node.elementType("softmax_precision", element.isF16() ? element : widenedType(element));
  if (!node.require(exposed >= 0 && exposed <= 3 && hasKind(precision, kFloat),
                    "expected an output mode of 0 to 3, and a float type as the precision"))
    return {};

  heads[1] = afterPast(builder, node[4], heads[1]);
  heads[2] = afterPast(builder, node[5], heads[2]);
  Attention attention = readAttention(node, heads);
  attention.cap = node.number("softcap", 0);
  if (node.has(3))
    attention.masks = {extendMask(builder, node[3], heads[1])};
  attention.visibility = readVisibility(node, heads[0].shape[2]);
  attention.allowsEmptyRows = true;
  attention.precision = precision;
  if (element.isF16())
    roundAsDefined(node, attention);
  Tensors stages = attend(builder, attention);
  Tensor mixed = convert(builder, stages.back(), element);
  return {isPacked ? joinHeads(builder, mixed) : mixed, heads[1], heads[2],
          convert(builder, stages[exposed], element)};
}

/// The node's subgraphs may change the scores, and the weights.
Tensors lowerFlexAttention(Node &node) {
  GraphBuilder &builder = node.builder;
  Type precision = node.elementType("softmax_precision", widenedType(node[0].element));
  if (!node.require(hasKind(precision, kFloat), "expected a float type as the precision"))
    return {};
  auto modify = [&](StringRef name, const Tensor &tensor) {
    Tensors changed = node.get(name) ? node.call(name, tensor) : Tensors{tensor};
    if (!node.require(changed.size() == 1, "expected one output of '" + name + "'"))
      return tensor;
    return broadcastTo(builder, convert(builder, changed[0], precision), tensor.shape);
  };
  Attention attention = readAttention(node, node.inputs);
  Tensor scores = convert(builder, scoreKeys(builder, attention), precision);
  Tensor weights = modify("prob_mod", softmax(builder, modify("score_mod", scores), 3));
  return {convert(builder, mixValues(builder, attention, weights), node[2].element)};
}

Tensors lowerRotaryEmbedding(Node &node) {
  GraphBuilder &builder = node.builder;
  bool isPacked = node[0].rank() == 3;
  node.get("num_heads");
  Tensor input = isPacked ? splitHeads(builder, node[0], node.positive("num_heads")) : node[0];
  Tensors angles = {node[1], node[2]};
  for (Tensor &table : angles)
    if (node.require(input.rank() == 4 && table.rank() == (node.has(3) ? 2 : 3),
                     "the ranks of the input and the tables do not fit") &&
        node.has(3))
      table = gather(builder, table, node[3], 0);
  if (node.hasFailed())
    return {};

  int64_t turned = node.integer("rotary_embedding_dim", 0);
  builder.unify(angles[0].shape[2] * 2, turned == 0 ? input.shape[3] : turned,
                "twice the width of the tables and the features to turn");
  Tensor rotated = rotate(builder, input, angles[0], angles[1], node.flag("interleaved"));
  return {isPacked ? joinHeads(builder, rotated) : rotated};
}

} // namespace

Tensor splitHeads(GraphBuilder &builder, const Tensor &tensor, Size heads) {
  const Shape &shape = tensor.shape;
  Shape split = {shape[0], shape[1], heads, divideEvenly(builder, shape[2], heads)};
  return moveAxis(builder, reshape(builder, tensor, split), 2, 1);
}

Tensor joinHeads(GraphBuilder &builder, const Tensor &tensor) {
  const Shape &shape = tensor.shape;
  return reshape(builder, moveAxis(builder, tensor, 1, 2),
                 {shape[0], shape[2], shape[1] * shape[3]});
}

Tensor afterPast(GraphBuilder &builder, const Tensor &past, const Tensor &current) {
  return past.value ? join(builder, {convert(builder, past, current.element), current}, 2)
                    : current;
}

layers::Attention readAttention(Node &node, ArrayRef<Tensor> heads) {
  Attention attention{heads[0], heads[1], heads[2], /*sharesHeads=*/true};
  double scale = node.number("scale", 0);
  if (node.get("scale") && (scale != 0 || !node.rule.name.starts_with("com.microsoft")))
    attention.scale = filled(node.builder, {}, node.builder.getF32Type(), scale);
  return attention;
}

Tensor rotate(GraphBuilder &builder, const Tensor &tensor, const Tensor &cosines,
              const Tensor &sines, bool isInterleaved) {
  Size pairs = cosines.shape[2];
  Size rest = tensor.shape[3] - pairs * 2;
  checkSize(builder, rest);
  if (builder.hasFailed())
    return tensor;

  // The features become two axes: the pairs, and the two members of each.
  int64_t member = isInterleaved ? 4 : 3;
  Shape shape = withSize(tensor.shape, 3, pairs);
  shape.insert(shape.begin() + member, 2);
  Tensor both = reshape(builder, truncate(builder, tensor, 3, pairs * 2), shape);
  Tensors inputs = {both, sliceAlong(builder, both, member, 0, 1),
                    sliceAlong(builder, both, member, 1, 1)};
  for (const Tensor *table : {&cosines, &sines})
    inputs.push_back(unsqueeze(builder, unsqueeze(builder, *table, 1), member));
  Tensor turned = applyTo(builder, inputs, [&](Elements x) {
    return select(builder.equal(loopIndex(builder, member), 0), x[1] * x[3] - x[2] * x[4],
                  x[1] * x[4] + x[2] * x[3]);
  });
  turned = reshape(builder, turned, withSize(tensor.shape, 3, pairs * 2));
  return join(builder, {turned, sliceAlong(builder, tensor, 3, pairs * 2, rest)}, 3);
}

constexpr Rules kAttentionRules = {
    {"Attention", "F3+ F3+ f3+ a1+? F4? f4? i1?", lowerAttention},
    {"RotaryEmbedding", "F3+ F2+ F2+ i2?", lowerRotaryEmbedding},
    {"ai.onnx.preview.FlexAttention", "F4 F4 F4", lowerFlexAttention},
};

} // namespace tegula::onnx
