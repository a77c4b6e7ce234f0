// ONNX Runtime's attention operators, and its rotary embedding.
#include "compiler/import/onnx/lowering/operations.h"
#include "compiler/import/onnx/lowering/quantized_arithmetic.h"

#include <mlir/Dialect/Math/IR/Math.h>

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

/// The first three inputs. One of rank 5 is (batch, position, head, part, feature), and stands for
/// those after it too.
Tensors unpackProjections(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensors parts;
  for (size_t input = 0; input < 3; ++input) {
    const Tensor &given = node[input];
    if (given.rank() != 5) {
      if (given.value)
        parts.push_back(given);
      continue;
    }
    const Shape &shape = given.shape;
    auto count = static_cast<int64_t>(3 - input);
    builder.unify(shape[3], count, "the packed parts and those that are left");
    for (int64_t part = 0; part < count && !node.hasFailed(); ++part)
      parts.push_back(reshape(builder, sliceAt(builder, given, 3, part),
                              {shape[0], shape[1], shape[2] * shape[4]}));
  }
  node.require(parts.size() == 3 && parts[0].rank() == 3 && parts[1].rank() <= 4 &&
                   parts[2].rank() <= 4,
               "expected queries, keys and values");
  return parts;
}

/// Keys and values of rank 4 are already split into heads, and have had their bias.
Tensors lowerMultiHeadAttention(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t headCount = node.positive("num_heads");
  Tensors heads = unpackProjections(node);
  Shape widths;
  for (const Tensor &tensor : heads)
    widths.push_back(tensor.shape.back() * (tensor.rank() == 4 ? headCount : 1));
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

/// `rowsOf` takes a table and the input in heads, and gives the table's entries for each position.
Tensors lowerRotation(Node &node, function_ref<Tensor(const Tensor &, const Tensor &)> rowsOf) {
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
  if (node.hasFailed())
    return {};

  Tensor cosines = rowsOf(node[2], input);
  Tensor sines = rowsOf(node[3], input);
  if (node.hasFailed())
    return {};
  Tensor rotated = rotate(builder, input, cosines, sines, node.flag("interleaved"));
  return {node[0].rank() == 3 ? joinHeads(builder, rotated) : rotated};
}

Tensors lowerRotaryEmbedding(Node &node) {
  GraphBuilder &builder = node.builder;
  return lowerRotation(node, [&](const Tensor &table, const Tensor &input) {
    if (node[1].rank() == 2)
      return gather(builder, table, node[1], 0);
    Tensor first = flatten(builder, node.scalar(1));
    return gather(builder, table, positionsFrom(builder, first, input.shape[2]), 0);
  });
}

/// A token has three positions, in time, height and width. The pairs of features are shared out
/// among them, in three sections or in turn.
Tensors lowerMultimodalRotaryEmbedding(Node &node) {
  GraphBuilder &builder = node.builder;
  Sizes sections = node.integers("mrope_section", 3, 0);
  bool takeTurns = node.flag("mrope_layout");
  builder.unify(node[1].shape[0], 3, "the kinds of position and 3");
  builder.unify(sections[0] + sections[1] + sections[2], node[2].shape[1],
                "the sections and the width of the tables");
  auto kindOf = [&](Size pair) {
    if (takeTurns)
      return select(builder.less(pair / 3, lookUp(builder, {0, 1, 2}, sections, pair % 3, 0)),
                    pair % 3, 0);
    return select(builder.less(pair, sections[0]), 0,
                  select(builder.less(pair, sections[0] + sections[1]), 1, 2));
  };
  return lowerRotation(node, [&](const Tensor &table, const Tensor &) {
    Tensor rows = gather(builder, table, node[1], 0);
    if (node.hasFailed())
      return rows;
    return generate(builder, ArrayRef(rows.shape).drop_front(), [&](const Sizes &at) {
      return extract(builder, rows, {kindOf(at[2]), at[0], at[1], at[2]});
    });
  });
}

/// The inputs are the angles, then the queries and the keys, each with its pairs already swapped.
Tensors lowerGemmaRotaryEmbedding(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor angles = unsqueeze(builder, node[0], 1);
  Tensor cosines = map(builder, angles, compute<math::CosOp>);
  Tensor sines = map(builder, angles, compute<math::SinOp>);
  auto turn = [&](size_t input) {
    return applyTo(builder, {node[input], cosines, node[input + 1], sines},
                   [](Elements x) { return x[0] * x[1] + x[2] * x[3]; });
  };
  return {turn(1), turn(3)};
}

} // namespace

Tensor attendAndJoin(GraphBuilder &builder, const layers::Attention &attention) {
  Tensor mixed = attend(builder, attention).back();
  return joinHeads(builder, convert(builder, mixed, attention.queries.element));
}

Tensor positionsFrom(GraphBuilder &builder, const Tensor &first, Size count) {
  return map(builder, {first.shape[0], count}, readAlong(first, 0), [&](Elements x) {
    return x[0] + numberOf(builder, loopIndex(builder, 1), x[0].type);
  });
}

constexpr Rules kMicrosoftAttentionRules = {
    {"com.microsoft.Attention", "F3 F2 F1? i1+? F5? F4?", lowerProjectedAttention},
    {"com.microsoft.GemmaRotaryEmbedding", "f3 F4 F4 F4 F4", lowerGemmaRotaryEmbedding},
    {"com.microsoft.MRotaryEmbedding", "F3+ i3 F2 F2", lowerMultimodalRotaryEmbedding},
    {"com.microsoft.MultiHeadAttention", "F3+ F3+? F3+? F1? i1+? F4? F4? F4?",
     lowerMultiHeadAttention},
    {"com.microsoft.QAttention", "i3 i2 F1 F F i1+? i? i? F5?", lowerQAttention},
    {"com.microsoft.RotaryEmbedding", "F3+ i F2 F2", lowerRotaryEmbedding},
};

} // namespace tegula::onnx
