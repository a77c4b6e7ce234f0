#include "compiler/import/onnx/lowering/attention.h"

#include "compiler/import/builder/padding.h"

#include <array>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// A product for each head of `left`, with the head of `right` that its group shares. The formulas'
/// last two letters are given.
Tensor multiplyHeads(GraphBuilder &builder, const Tensor &left, const Tensor &right,
                     const std::string &ofLeft, const std::string &ofRight,
                     const std::string &ofResult) {
  const Shape &shape = left.shape;
  Size sharers = divideEvenly(builder, shape[1], right.shape[1]);
  if (sharers.is(1) || builder.hasFailed())
    return sumOfProducts(builder, "bh" + ofLeft + ",bh" + ofRight + "->bh" + ofResult, left, right);

  Tensor groups = reshape(builder, left, {shape[0], right.shape[1], sharers, shape[2], shape[3]});
  Tensor result =
      sumOfProducts(builder, "bhg" + ofLeft + ",bh" + ofRight + "->bhg" + ofResult, groups, right);
  return reshape(builder, result, withSize(shape, 3, result.shape[4]));
}

/// A mask that is too short hides the keys past its end.
Tensor applyMask(GraphBuilder &builder, const Tensor &scores, Tensor mask) {
  if (!hasKind(mask.element, kBoolean))
    mask = convert(builder, mask, scores.element);
  Size missing = builder.resolve(scores.shape[3]) - builder.resolve(mask.shape.back());
  checkSize(builder, missing);
  if (builder.hasFailed())
    return scores;

  SmallVector<Padding> paddings(mask.rank());
  paddings.back().high = missing;
  mask = pad(builder, mask, paddings,
             [&] { return extreme(builder, mask.element, /*isHighest=*/false); });
  mask = reshape(builder, mask, withSize(mask.shape, mask.rank() - 1, scores.shape[3]));
  return applyTo(builder, {scores, mask}, [](Elements x) {
    return x[1].is(kBoolean) ? select(x[1], x[0], x[0].constant(-kInfinity)) : x[0] + x[1];
  });
}

Visibility readVisibility(Node &node, Size queryCount) {
  GraphBuilder &builder = node.builder;
  Visibility visibility{node.integer("left_window_size", -1),
                        node.integer("right_window_size", -1)};
  if (node.flag("is_causal"))
    visibility.after = 0;
  visibility.offset = reshape(builder, vectorOf(builder, node.has(4) ? node[4].shape[2] : 0), {});
  if (node.has(6)) {
    visibility.lengths = convert(builder, node[6], builder.getI64Type());
    visibility.offset = map(builder, visibility.lengths, [&](Scalar length) {
      return length - numberOf(builder, queryCount, length.type);
    });
  }
  return visibility;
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
  Type precision = node.elementType("softmax_precision", heads[0].element);
  if (!node.require(exposed >= 0 && exposed <= 3 && hasKind(precision, kFloat),
                    "expected an output mode of 0 to 3, and a float type as the precision"))
    return {};

  Tensor keys = afterPast(builder, node[4], heads[1]);
  Tensor values = afterPast(builder, node[5], heads[2]);
  Tensors stages = {attentionScores(node, heads[0], keys)};
  stages.push_back(capScores(node, stages[0]));
  stages.push_back(hideKeys(builder,
                            node.has(3) ? applyMask(builder, stages[1], node[3]) : stages[1],
                            readVisibility(node, heads[0].shape[2])));
  Tensor weights =
      softmax(builder, convert(builder, stages[2], precision), 3, /*allowsEmptyRows=*/true);
  stages.push_back(convert(builder, weights, heads[0].element));
  Tensor mixed = mixValues(builder, stages[3], values);
  return {isPacked ? joinHeads(builder, mixed) : mixed, keys, values, stages[exposed]};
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
  Tensor scores = convert(builder, attentionScores(node, node[0], node[1]), precision);
  Tensor weights = modify("prob_mod", softmax(builder, modify("score_mod", scores), 3));
  return {convert(builder, mixValues(builder, weights, node[2]), node[2].element)};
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

constexpr Rule kRules[] = {
    {"Attention", "F3+ F3+ f3+ a1+? F4? f4? i1?", lowerAttention},
    {"RotaryEmbedding", "F3+ F2+ F2+ i2?", lowerRotaryEmbedding},
    {"ai.onnx.preview.FlexAttention", "F4 F4 F4", lowerFlexAttention},
};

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

Tensor attentionScores(Node &node, Tensor queries, Tensor keys) {
  GraphBuilder &builder = node.builder;
  double given = node.number("scale", 0);
  Size features = queries.shape[3];
  auto scale = [&](Type type) {
    return node.get("scale") && (given != 0 || !node.rule.name.starts_with("com.microsoft"))
               ? builder.constant(type, given)
               : 1 / squareRoot(numberOf(builder, features, type));
  };

  // Narrow scores could overflow before they are scaled, so each side takes a root of the scale.
  bool isNarrow = bitWidth(queries.element) < 32 && given >= 0;
  for (Tensor *side : {&queries, &keys})
    if (isNarrow)
      *side = map(builder, *side, [&](Scalar x) {
        return x * convert(squareRoot(scale(builder.getF32Type())), x.type);
      });
  Tensor scores = multiplyHeads(builder, queries, keys, "qd", "kd", "qk");
  return isNarrow ? scores
                  : applyTo(builder, scores, [&](Elements x) { return x[0] * scale(x[0].type); });
}

Tensor capScores(Node &node, const Tensor &scores) {
  double cap = node.number("softcap", 0);
  if (cap <= 0)
    return scores;
  return applyTo(node.builder, scores,
                 [&](Elements x) { return hyperbolicTangent(x[0] / cap) * cap; });
}

Tensor hideKeys(GraphBuilder &builder, const Tensor &scores, const Visibility &visibility) {
  bool isLimited = visibility.before >= 0 || visibility.after >= 0;
  if (!isLimited && !visibility.lengths.value)
    return scores;

  Tensors inputs = {scores, alongAxis(builder, visibility.offset, 0, 4)};
  if (visibility.lengths.value)
    inputs.push_back(alongAxis(builder, visibility.lengths, 0, 4));
  return applyTo(builder, inputs, [&](Elements x) {
    Size key = loopIndex(builder, 3);
    Size ahead = key - (loopIndex(builder, 2) + toIndex(x[1]));
    Scalar isSeen = x.size() > 2 ? builder.less(key, toIndex(x[2])) : builder.boolean(true);
    if (visibility.before >= 0)
      isSeen = isSeen & builder.lessOrEqual(-visibility.before, ahead);
    if (visibility.after >= 0)
      isSeen = isSeen & builder.lessOrEqual(ahead, visibility.after);
    return select(isSeen, x[0], x[0].constant(-kInfinity));
  });
}

Tensor mixValues(GraphBuilder &builder, const Tensor &weights, const Tensor &values) {
  return multiplyHeads(builder, weights, values, "qk", "kd", "qd");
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

ArrayRef<Rule> attentionRules() {
  return kRules;
}

} // namespace tegula::onnx
