// Scaled dot-product attention, as plain products and maps in the order that its kernel does best
// with: one select hides keys, and the division of the softmax comes last.
//
// Tensors are (..., heads, positions, features), of one rank.
#pragma once

#include "compiler/import/layers/normalization.h"

namespace tegula::layers {

/// Which keys a query sees. Its own position among them is `offset` plus its number.
struct Visibility {
  /// How far it sees back and ahead. A negative number sets no limit.
  int64_t before = -1;
  int64_t after = -1;
  /// An int64 for each member of the batch, or of rank 0. Absent for 0.
  Tensor offset = {};
  /// If present, how many keys each member of the batch has.
  Tensor lengths = {};
};

struct Attention {
  Tensor queries;
  Tensor keys;
  Tensor values;
  /// Whether keys and values may have fewer heads. They are then shared, not repeated.
  bool sharesHeads = false;
  /// Of rank 0. If absent, the scores are divided by the root of the number of features.
  Tensor scale = {};
  /// If positive, scores approach it as a tanh does 1.
  double cap = 0;
  /// Broadcast to the scores. One of booleans shows keys, and any other is added.
  Tensors masks = {};
  Visibility visibility = {};
  /// If present, a score that is broadcast to each row. It takes its share of the softmax, but has
  /// no value.
  Tensor sinks = {};
  /// Whether a query that sees no key gives zeros instead of NaNs.
  bool allowsEmptyRows = false;
  /// Scores are at least f32, unless they are rounded to the type of the queries after each step.
  bool roundsScores = false;
  /// The type of the softmax, if not that of the scores.
  mlir::Type precision = nullptr;
};

/// Gives the scores once scaled, capped and masked, then the weights, and last the result.
Tensors attend(GraphBuilder &builder, const Attention &attention);

/// The first and the last step alone, for a model that has its own between them.
Tensor scoreKeys(GraphBuilder &builder, const Attention &attention);
Tensor mixValues(GraphBuilder &builder, const Attention &attention, const Tensor &weights);

} // namespace tegula::layers
