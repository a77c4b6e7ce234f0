// ONNX Runtime's attention operators, and its rotary embedding.
#include "compiler/import/onnx/lowering/operations.h"
#include "compiler/import/onnx/lowering/quantized_arithmetic.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

/// The mask has the number of keys for each member of the batch, or a 0 for each hidden key. A
/// hidden key only has a large number taken from its score.
Tensor penalties(GraphBuilder &builder, const Tensor &mask, const Tensor &keys, double penalty) {
  builder.unify(mask.shape[0], keys.shape[0], "the first size of the mask and the batch");
  Shape shape = mask.shape;
  shape.insert(shape.begin() + 1, 4 - mask.rank(), 1);
  Tensor given =
      broadcastTo(builder, reshape(builder, mask, shape), withSize(shape, 3, keys.shape[2]));
  return map(builder, given, [&](Scalar x) {
    Scalar isSeen = mask.rank() == 1 ? builder.less(loopIndex(builder, 3), toIndex(x)) : x > 0;
    Scalar zero = builder.constant(widenedType(keys.element), 0);
    return select(isSeen, zero, zero.constant(penalty));
  });
}

Tensor attendAndJoin(GraphBuilder &builder, const layers::Attention &attention) {
  Tensor mixed = attend(builder, attention).back();
  return joinHeads(builder, convert(builder, mixed, attention.queries.element));
}

/// `heads` are the queries, and the keys and values with their past.
Tensor attend(Node &node, ArrayRef<Tensor> heads, const Tensor &mask, const Tensor &bias,
              Size pastLength) {
  GraphBuilder &builder = node.builder;
  layers::Attention attention = readAttention(node, heads);
  double penalty = node.number("mask_filter_value", -10000);
  if (bias.value)
    attention.masks.push_back(bias);
  if (mask.value && node.require(mask.rank() <= 3, "a mask of rank 4 is not supported"))
    attention.masks.push_back(penalties(builder, mask, heads[1], penalty));
  if (node.flag("unidirectional"))
    attention.visibility = {.after = 0, .offset = vectorOf(builder, pastLength)};
  return attendAndJoin(builder, attention);
}

/// Cuts the last axis into consecutive parts.
Tensors cutLastAxis(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> widths) {
  return splitAlong(builder, tensor, tensor.rank() - 1, widths,
                    "the widths of the parts and of the whole");
}

/// The queries', keys' and values' shares of what has an element for each column of the weights.
/// They share a scalar, or what is absent.
Tensors cutProjections(Node &node, const Tensor &tensor) {
  if (tensor.rank() == 0)
    return Tensors(3, tensor);
  Shape widths = node.get("qkv_hidden_sizes")
                     ? node.integers("qkv_hidden_sizes", 3, 0)
                     : Shape(3, divideEvenly(node.builder, node[1].shape[1], 3));
  return cutLastAxis(node.builder, tensor, widths);
}

/// `heads` are the input's products with the weights, which still lack the bias in input 2. The
/// past has the keys, then the values, along its first axis.
Tensors attendToProjections(Node &node, Tensors heads, const Tensor &mask, const Tensor &past,
                            const Tensor &scoreBias) {
  GraphBuilder &builder = node.builder;
  int64_t headCount = node.positive("num_heads");
  node.require(!node.flag("do_rotary") && !node.flag("past_present_share_buffer"),
               "rotation and shared buffers are not supported");
  if (past.value)
    builder.unify(past.shape[0], 2, "the first size of the past and 2");
  Tensors biases = cutProjections(node, node[2]);
  if (node.hasFailed())
    return {};

  for (auto [tensor, bias] : llvm::zip(heads, biases))
    tensor = splitHeads(builder, plus(builder, tensor, bias), headCount);
  for (int64_t part = 0; part < 2 && past.value; ++part)
    heads[part + 1] = afterPast(builder, sliceAt(builder, past, 0, part), heads[part + 1]);
  Tensors outputs = {attend(node, heads, mask, scoreBias, past.value ? past.shape[3] : 0)};
  if (node.wants(1))
    outputs.push_back(
        join(builder, {unsqueeze(builder, heads[1], 0), unsqueeze(builder, heads[2], 0)}, 0));
  return outputs;
}

Tensors lowerProjectedAttention(Node &node) {
  Tensors heads = cutProjections(node, node[1]);
  if (node.hasFailed())
    return {};
  for (Tensor &tensor : heads)
    tensor = matmul(node.builder, node[0], tensor);
  return attendToProjections(node, heads, node[3], node[4], node[5]);
}

/// Only the projections are done in integers.
Tensors lowerQAttention(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor inputScale = node.scalar(3);
  Tensor inputZero = node.has(6) ? node.scalar(6) : Tensor();
  Tensors heads = cutProjections(node, node[1]);
  Tensors scales = cutProjections(node, perColumn(node, 4, node[1].shape[1]));
  Tensors zeros = cutProjections(node, perColumn(node, 7, node[1].shape[1]));
  if (node.hasFailed())
    return {};

  for (auto [tensor, scale, zero] : llvm::zip(heads, scales, zeros)) {
    Tensor sums = integerProduct(builder, node[0], inputZero, tensor, zero);
    tensor = convert(builder, rescale(builder, sums, inputScale, scale), node[2].element);
  }
  return attendToProjections(node, heads, node[5], node[8], {});
}

/// Keys and values of rank 4 are already split into heads, and have had their bias.
Tensors lowerMultiHeadAttention(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t headCount = node.positive("num_heads");
  Tensors heads(ArrayRef(node.inputs).take_front(3));
  Shape widths;
  for (const Tensor &tensor : heads) {
    node.require(tensor.rank() <= 4, "packed keys and values are not supported");
    widths.push_back(tensor.shape.back() * (tensor.rank() == 4 ? headCount : 1));
  }
  Tensors biases = node.has(3) ? cutLastAxis(builder, node[3], widths) : Tensors(3);
  if (node.hasFailed())
    return {};

  for (auto [tensor, bias] : llvm::zip(heads, biases))
    if (tensor.rank() == 3)
      tensor = splitHeads(builder, plus(builder, tensor, bias), headCount);
  heads[1] = afterPast(builder, node[6], heads[1]);
  heads[2] = afterPast(builder, node[7], heads[2]);
  return {attend(node, heads, node[4], node[5], node.has(6) ? node[6].shape[2] : 0), heads[1],
          heads[2]};
}

/// (batch, positions): each member's first position, and those after it.
Tensor positionsFrom(GraphBuilder &builder, const Tensor &first, Size count) {
  return map(builder, {first.shape[0], count}, readAlong(first, 0), [&](Elements x) {
    return x[0] + numberOf(builder, loopIndex(builder, 1), x[0].type);
  });
}

Tensor rotateAt(GraphBuilder &builder, const Tensor &tensor, const Tensor &positions,
                ArrayRef<Tensor> tables, bool isInterleaved) {
  Tensor cosines = gather(builder, tables[0], positions, 0);
  Tensor sines = gather(builder, tables[1], positions, 0);
  return builder.hasFailed() ? tensor : rotate(builder, tensor, cosines, sines, isInterleaved);
}

Tensors lowerRotaryEmbedding(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor input = node[0];
  Size turned = node[2].shape[1] * 2;
  int64_t headCount = node.integer("num_heads", 0);
  int64_t declared = node.integer("rotary_embedding_dim", 0);
  if (declared != 0)
    builder.unify(turned, declared, "twice the width of the tables and the features to turn");
  node.require(node.number("scale", 1) == 1 && !node.flag("is_packed_batching") &&
                   input.rank() <= 4,
               "scales, packed batches and ranks above 4 are not supported");
  if (input.rank() == 3)
    input = splitHeads(builder, input,
                       headCount > 0 ? headCount : divideEvenly(builder, input.shape[2], turned));
  Tensor positions = node[1];
  if (positions.rank() != 2)
    positions = positionsFrom(builder, flatten(builder, node.scalar(1)), input.shape[2]);
  if (node.hasFailed())
    return {};

  Tensor rotated =
      rotateAt(builder, input, positions, {node[2], node[3]}, node.flag("interleaved"));
  return {node[0].rank() == 3 ? joinHeads(builder, rotated) : rotated};
}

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

/// Input 5 has each member's last position, and input 6 the largest number of positions.
Tensors lowerGroupQueryAttention(Node &node) {
  GraphBuilder &builder = node.builder;
  Sizes counts = {node.positive("num_heads"), node.positive("kv_num_heads"),
                  node.positive("kv_num_heads")};
  bool rotates = node.flag("do_rotary");
  bool isInterleaved = node.flag("rotary_interleaved");
  int64_t window = node.integer("local_window_size", -1);
  node.require(node.integer("smooth_softmax", 0) <= 0, "a smooth softmax is not supported");
  if (!node.require(node.has(1) == node.has(2) && node.has(3) == node.has(4) &&
                        (!rotates || (node.has(7) && node.has(8))),
                    "expected keys with values, and tables for a rotation"))
    return {};

  Tensors heads(ArrayRef(node.inputs).take_front(3));
  if (!node.has(1)) {
    Size features = divideEvenly(builder, node[0].shape[2], counts[0] + counts[1] * 2);
    heads = cutLastAxis(builder, node[0],
                        {counts[0] * features, counts[1] * features, counts[2] * features});
  }
  for (auto [tensor, count] : llvm::zip(heads, counts))
    tensor = splitHeads(builder, tensor, count);
  Size fresh = heads[0].shape[2];
  Size total = node.integerIn(6);
  Tensor last =
      reshapeChecked(builder, convert(builder, node[5], builder.getI64Type()), heads[0].shape[0]);
  checkIndices(builder, last, 0, total);
  if (node.hasFailed())
    return {};

  // Only a first prompt may be padded, and it has no past.
  Tensor pastLengths = map(builder, last, [&](Scalar position) {
    return numberOf(builder, maximum(toIndex(position) + 1 - fresh, 0), position.type);
  });
  for (int64_t part = 0; part < 2 && rotates; ++part)
    heads[part] = rotateAt(builder, heads[part],
                           node.has(9) ? node[9] : positionsFrom(builder, pastLengths, fresh),
                           {node[7], node[8]}, isInterleaved);
  for (int64_t part = 1; part < 3 && node.has(3); ++part)
    heads[part] = extendCache(builder, node[part + 2], heads[part], pastLengths,
                              maximum(total, node[3].shape[2]));

  layers::Attention attention = readAttention(node, heads);
  attention.cap = node.number("softcap", 0);
  attention.visibility = {window > 0 ? window - 1 : -1, 0, pastLengths};
  return {attendAndJoin(builder, attention), heads[1], heads[2]};
}

} // namespace

constexpr Rules kMicrosoftAttentionRules = {
    {"com.microsoft.Attention", "F3 F2 F1? i1+? F5? F4?", lowerProjectedAttention},
    {"com.microsoft.GroupQueryAttention", "F3 F3? F3? F4? F4? i i F2? F2? i2?",
     lowerGroupQueryAttention},
    {"com.microsoft.MultiHeadAttention", "F3 F3+ F3+ F1? i1+? F4? F4? F4?",
     lowerMultiHeadAttention},
    {"com.microsoft.QAttention", "i3 i2 F1 F F i1+? i? i? F5?", lowerQAttention},
    {"com.microsoft.RotaryEmbedding", "F3+ i F2 F2", lowerRotaryEmbedding},
};

} // namespace tegula::onnx
