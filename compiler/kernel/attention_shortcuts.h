// Two shapes, among the ops between the products of attention, that let a kernel do less.
#pragma once

#include "compiler/ir/analysis/attention.h"

#include <optional>

namespace tegula {

/// The weights are exponentials over their row's sum, as in a softmax. A kernel can then mix with
/// the exponentials, and divide the much smaller result.
struct Normalization {
  mlir::Value exponentials;
  /// The divisor, which may have been raised to a constant.
  mlir::Value sum;
  /// The op that makes an exponential, if the largest of each row is 1. Null otherwise.
  mlir::Operation *boundedExp = nullptr;
  /// With that, the op that finds the largest score. It need not mind a NaN, whose exponential
  /// spoils the row's sum anyway.
  mlir::Operation *maximum = nullptr;
};

std::optional<Normalization> findNormalization(const Attention &attention);

/// Every score passes through one select that may put another value in its place, as under a causal
/// mask. Keys that it hides from all queries of a tile need no scores.
struct Masking {
  mlir::linalg::GenericOp select;
  /// Values of its body, which do not depend on the scores.
  mlir::Value condition;
  mlir::Value substitute;
  /// The value of `condition` that lets a score through.
  bool showsWhen = true;
};

std::optional<Masking> findMasking(const Attention &attention);

} // namespace tegula
