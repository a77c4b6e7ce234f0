// Non-maximum suppression: of boxes that overlap, the one with the best score stays.
//
// The boxes are ranked, and each turn of a loop lets the best one that is still alive remove the
// later ones that it covers. So the time is that of the boxes times those that stay, and no matrix
// of all overlaps is ever held.
#pragma once

#include "compiler/import/builder/operations.h"

namespace tegula::layers {

using namespace building;

struct Suppression {
  /// (batch, box, 4): the two low coordinates, then the two high ones.
  Tensor boxes;
  /// (batch, class, box). Each class of each image is judged alone.
  Tensor scores;
  /// Of rank 0: the intersection over the union, above which a box is covered.
  Tensor largestOverlap;
  /// Of rank 0, or absent: the score that a box must exceed.
  Tensor scoreToExceed = {};
  /// How many boxes may stay in each class.
  std::optional<Size> most = std::nullopt;
};

/// A row of (batch, class, box) for each box that stays. Those of a class come by falling score,
/// the earlier of equals first, and a score of NaN is the best.
Tensor suppressOverlaps(GraphBuilder &builder, const Suppression &layer);

} // namespace tegula::layers
