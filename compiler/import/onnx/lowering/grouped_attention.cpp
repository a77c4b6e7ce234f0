// ONNX Runtime's GroupQueryAttention, which also rotates its inputs and keeps their cache.
#include "compiler/import/onnx/lowering/operations.h"

#include <array>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// A cache of `length` positions: each member's past, then its new entries, then zeros.
Tensor extendCache(GraphBuilder &builder, const Tensor &past, const Tensor &current,
                   const Tensor &pastLengths, Size length) {
  builder.unify(withSize(past.shape, 2, 0), withSize(current.shape, 2, 0),
                "the past and the input");
  return map(
      builder, withSize(current.shape, 2, length), readAlong(pastLengths, 0), [&](Elements x) {
        Sizes position = loopIndices(builder, 4);
        Size fresh = position[2] - toIndex(x[0]);
        auto readOr = [&](const Tensor &tensor, Size index, function_ref<Scalars()> otherwise) {
          if (isEmpty(tensor.shape))
            return otherwise();
          return builder.branch(
              builder.isWithin(index, tensor.shape[2]),
              [&] { return Scalars{extract(builder, tensor, withSize(position, 2, index))}; },
              otherwise);
        };
        auto zero = [&] { return Scalars{builder.constant(current.element, 0)}; };
        return readOr(current, fresh, [&] {
          return readOr(past, select(builder.less(fresh, 0), position[2], -1), zero);
        })[0];
      });
}

/// The queries, keys and values of grouped attention in heads, with the norms that they may have.
Tensors groupedHeads(Node &node) {
  GraphBuilder &builder = node.builder;
  Sizes counts = {node.positive("num_heads"), node.positive("kv_num_heads"),
                  node.positive("kv_num_heads")};
  Tensors heads(ArrayRef(node.inputs).take_front(3));
  if (!node.has(1)) {
    Size features = divideEvenly(builder, node[0].shape[2], counts[0] + counts[1] * 2);
    heads = splitAlong(builder, node[0], 2,
                       {counts[0] * features, counts[1] * features, counts[2] * features},
                       "the widths of the heads and of the input");
  }
  for (auto [tensor, count] : llvm::zip(heads, counts))
    tensor = splitHeads(builder, tensor, count);

  double shared = node.number("qk_norm_epsilon", 1e-6);
  for (auto [part, name] : llvm::enumerate(std::array{"q_norm_epsilon", "k_norm_epsilon"})) {
    layers::Norm norm{node.number(name, shared), node[14 + part], {}, /*centers=*/false};
    if (norm.scale.value && !node.hasFailed())
      heads[part] =
          convert(builder, normalize(builder, heads[part], 3, norm).tensor, node[0].element);
  }
  return heads;
}

/// How many positions each member had before `fresh` new ones, of which input 16 may say that only
/// some count. Without that only a first prompt may be padded, and it has no past.
Tensor lengthsBefore(Node &node, const Tensor &last, Size fresh) {
  GraphBuilder &builder = node.builder;
  Tensor counts =
      node.has(16) ? convert(builder, node[16], last.element) : scalarOf(builder, fresh);
  return applyTo(builder, {last, counts},
                 [](Elements x) { return maximum(x[0] + 1 - x[1], x[0].constant(0)); });
}

/// In a first prompt only the first of them counts, and all members go on from there.
Tensor givenPositions(Node &node, const Shape &shape) {
  GraphBuilder &builder = node.builder;
  const Tensor &given = node[9];
  builder.unify(given.shape[0], shape[0], "the rows of positions and the batch");
  builder.check(builder.lessOrEqual(shape[1], given.shape[1]), "there are only {0} positions",
                {given.shape[1]});
  Size total = node.has(16) ? -1 : node.integerIn(6);
  return generate(builder, shape, [&](const Sizes &at) {
    Scalar first = extract(builder, given, {0, 0});
    return select(builder.equal(total, shape[1]), first + numberOf(builder, at[1], first.type),
                  extract(builder, given, at));
  });
}

/// Padding takes the last real position, so that it stays inside the tables.
Tensor rotateGrouped(Node &node, const Tensor &tensor, const Tensor &before, const Tensor &last) {
  GraphBuilder &builder = node.builder;
  if (isEmpty(tensor.shape))
    return tensor;
  Tensor positions = positionsFrom(builder, before, tensor.shape[2]);
  if (node.has(9))
    positions = givenPositions(node, positions.shape);
  else if (node.has(16))
    positions = applyTo(builder, {positions, unsqueeze(builder, last, 1)},
                        [](Elements x) { return minimum(x[0], x[1]); });
  Tensor cosines = gather(builder, node[7], positions, 0);
  Tensor sines = gather(builder, node[8], positions, 0);
  if (node.hasFailed())
    return tensor;
  return rotate(builder, tensor, cosines, sines, node.flag("rotary_interleaved"));
}

/// How many of its first positions a cache that holds only a window has dropped, once it has seen
/// `lengths`. When it is full, it drops all that the window no longer needs.
Tensor droppedAt(Node &node, const Tensor &lengths) {
  GraphBuilder &builder = node.builder;
  Size capacity = node[3].shape[2];
  Size atOnce = maximum(capacity - node.positive("local_window_size") + 1, 1);
  return map(builder, lengths, [&](Scalar length) {
    Size excess = maximum(toIndex(length) - capacity, 0);
    return numberOf(builder, divideRoundingUp(excess, atOnce) * atOnce, length.type);
  });
}

/// `length` entries along an axis, from each member's `first` on. The last stands for those after
/// it.
Tensor shifted(GraphBuilder &builder, const Tensor &tensor, int64_t axis, const Tensor &first,
               Size length) {
  return map(builder, withSize(tensor.shape, axis, length), readAlong(first, 0), [&](Elements x) {
    Sizes at = loopIndices(builder, tensor.rank());
    at[axis] = clampInto(at[axis] + toIndex(x[0]), tensor.shape[axis]);
    return extract(builder, tensor, at);
  });
}

/// The bias has a column for each position. The cache may have room for more, or have `dropped`
/// some.
Tensor biasOfKeys(Node &node, Size keys, const Tensor &dropped) {
  GraphBuilder &builder = node.builder;
  const Tensor &bias = node[10];
  builder.check(builder.lessOrEqual(node.integerIn(6), bias.shape[3]),
                "the bias has only {0} columns", {bias.shape[3]});
  if (dropped.value)
    return shifted(builder, broadcastTo(builder, bias, withSize(bias.shape, 0, dropped.shape[0])),
                   3, dropped, keys);
  Padding paddings[] = {{}, {}, {}, {0, keys - bias.shape[3]}};
  return pad(builder, bias, paddings, [&] { return builder.constant(bias.element, 0); });
}

/// `first` is the row of the cache at which each member's first query stands.
layers::Attention readGroupedAttention(Node &node, const Tensors &heads, const Tensor &first,
                                       const Tensor &lengths) {
  GraphBuilder &builder = node.builder;
  layers::Attention attention = readAttention(node, heads);
  attention.cap = node.number("softcap", 0);
  int64_t window = node.integer("local_window_size", -1);
  if (node.flag("causal", true))
    attention.visibility = {window > 0 ? window - 1 : -1, 0, first};
  else if (node.require(window <= 0, "a window must be causal"))
    attention.visibility.lengths = lengths;

  bool isSmooth = node.integer("smooth_softmax", 0) > 0;
  if (node.has(11))
    attention.sinks = alongAxis(builder, node[11], 1, 4);
  else if (isSmooth)
    attention.sinks = filled(builder, {}, node[0].element, 0);
  return attention;
}

/// `heads` have only the new keys and values. `before` has the positions that precede the queries,
/// then those that precede the keys.
Tensors attendToCache(Node &node, Tensors heads, Tensors before, const Tensor &lengths) {
  GraphBuilder &builder = node.builder;
  Size capacity = node.has(3) ? node[3].shape[2] : 0;
  Size room = maximum(node.integerIn(6), capacity);
  Tensor dropped;
  if (node.flag("sliding_window_cache") && node.require(node.has(3), "expected a cache")) {
    builder.checkAtLeast(capacity, node.positive("local_window_size"), "the size of the cache");
    room = capacity + heads[1].shape[2];
    dropped = droppedAt(node, before[1]);
    for (Tensor &count : before)
      count = minus(builder, count, dropped);
  }
  for (int64_t part = 1; part < 3 && node.has(3); ++part)
    heads[part] = extendCache(builder, node[part + 2], heads[part], before[1], room);

  layers::Attention attention = readGroupedAttention(node, heads, before[0], lengths);
  if (node.has(10))
    attention.masks = {biasOfKeys(node, heads[1].shape[2], dropped)};
  heads[0] = attendAndJoin(builder, attention);
  for (int64_t part = 1; part < 3 && dropped.value; ++part)
    heads[part] = shifted(builder, heads[part], 2,
                          minus(builder, droppedAt(node, lengths), dropped), capacity);
  return heads;
}

/// Input 5 has each member's last position, and input 6 the largest number of positions. A layer
/// that shares the cache of another brings no keys of its own.
Tensors lowerGroupQueryAttention(Node &node) {
  GraphBuilder &builder = node.builder;
  bool rotates = node.flag("do_rotary");
  node.get("rotary_interleaved");
  node.require(node.string("k_quant_type", "NONE") == "NONE" &&
                   node.string("v_quant_type", "NONE") == "NONE" && !node.has(12) &&
                   !node.has(13) && node.integer("kv_cache_bit_width", 0) == 0,
               "a quantized cache is not supported");
  node.require(!node.flag("qk_output"), "the scores are not supported as an output");
  if (!node.require(node.has(1) == node.has(2) && node.has(3) == node.has(4) &&
                        (!rotates || (node.has(7) && node.has(8))),
                    "expected keys with values, and tables for a rotation"))
    return {};

  Tensors heads = groupedHeads(node);
  Size total = node.integerIn(6);
  Tensor last =
      reshapeChecked(builder, convert(builder, node[5], builder.getI64Type()), node[0].shape[0]);
  checkIndices(builder, last, 0, total);
  if (node.hasFailed())
    return {};

  Tensors before = {lengthsBefore(node, last, heads[0].shape[2]),
                    lengthsBefore(node, last, heads[1].shape[2])};
  for (int64_t part = 0; part < 2 && rotates; ++part)
    heads[part] = rotateGrouped(node, heads[part], before[part], last);
  return attendToCache(node, heads, before,
                       map(builder, last, [](Scalar position) { return position + 1; }));
}

} // namespace

constexpr Rules kGroupedAttentionRules = {
    {"com.microsoft.GroupQueryAttention",
     "F3 F3? F3? F4? F4? i i F2? F2? i2? F4? F1? f? f? F1? F1? i1?", lowerGroupQueryAttention},
};

} // namespace tegula::onnx
