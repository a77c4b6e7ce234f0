// What the ops between the products of attention come down to, however they are spelled.
#pragma once

#include "compiler/ir/analysis/attention.h"

#include <optional>

namespace tegula {

/// The weights are `exp(logit - largest logit)` over their row's sum, and each logit comes from its
/// own score alone.
struct Softmax {
  mlir::Value logits;
  /// Whether a row whose logits are all -inf gives zeros. Otherwise it gives NaNs.
  bool allowsEmptyRows = false;
};

std::optional<Softmax> findSoftmax(const Attention &attention);

/// Every score passes through one op that can hide it, as under a causal mask. Keys that are hidden
/// from all queries of a tile need no scores.
struct Masking {
  /// The values below are of its body, and do not depend on the scores.
  mlir::linalg::GenericOp generic;

  /// For a select, which puts `substitute` in the place of a score.
  mlir::Value condition = nullptr;
  mlir::Value substitute = nullptr;
  /// The value of `condition` that lets a score through.
  bool showsWhen = true;

  /// For a sum, which is the logit of a softmax. The score has grown by kLargestScoreScale at most.
  mlir::Value addend = nullptr;
};

constexpr double kLargestScoreScale = 0x1p16;

std::optional<Masking> findMasking(const Attention &attention,
                                   const std::optional<Softmax> &softmax);

} // namespace tegula
