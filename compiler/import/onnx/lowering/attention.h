// The parts of attention, which ONNX and ONNX Runtime each put together in several ways.
//
// Tensors are (batch, heads, positions, features). Keys and values may have fewer heads than the
// queries, and are then shared, not repeated. The parts are plain products and maps: the dispatch
// stage finds attention in them as it does in any other program.
#pragma once

#include "compiler/import/onnx/lowering/operations.h"

namespace tegula::onnx {

/// From (batch, positions, heads * features), and back.
Tensor splitHeads(GraphBuilder &builder, const Tensor &tensor, Size heads);
Tensor joinHeads(GraphBuilder &builder, const Tensor &tensor);
/// Leaves `current` alone if there is no past.
Tensor afterPast(GraphBuilder &builder, const Tensor &past, const Tensor &current);

/// Scaled by the node's `scale`, or else by the root of the number of features.
Tensor attentionScores(Node &node, Tensor queries, Tensor keys);
/// Applies the node's `softcap`, if it has one.
Tensor capScores(Node &node, const Tensor &scores);

/// Which keys a query sees. Its own position among them is `offset` plus its number.
struct Visibility {
  /// How far it sees back and ahead. A negative number sets no limit.
  int64_t before = -1;
  int64_t after = -1;
  /// An int64 for each member of the batch, or of rank 0. Needed if there is a limit.
  Tensor offset = {};
  /// If present, how many keys each member of the batch has.
  Tensor lengths = {};
};

/// The other scores become -inf.
Tensor hideKeys(GraphBuilder &builder, const Tensor &scores, const Visibility &visibility);
Tensor mixValues(GraphBuilder &builder, const Tensor &weights, const Tensor &values);

/// Turns pairs of the first features. The cosines and sines are (batch, positions, pairs).
Tensor rotate(GraphBuilder &builder, const Tensor &tensor, const Tensor &cosines,
              const Tensor &sines, bool isInterleaved);

} // namespace tegula::onnx
