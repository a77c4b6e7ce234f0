// What the ops between the products of attention come down to, however they are spelled.
#pragma once

#include "compiler/ir/analysis/attention.h"

#include <optional>

namespace tegula {

/// The same as in attention.h, for the body of a kernel, whose seed is the second product.
std::optional<Attention> matchAttention(IndexSpace &space, mlir::Block &kernel);

/// The weights are `exp(logit - largest logit)` over their row's sum, and each logit comes from its
/// own score alone.
struct Softmax {
  mlir::Value logits;
  /// Whether a row whose logits are all -inf gives zeros. Otherwise it gives NaNs.
  bool allowsEmptyRows = false;
};

/// What becomes of the roundings to floats of 16 bits or more that a program has between its logits
/// and its weights. A softmax in bf16 is only found if they may be left out.
enum class Roundings : uint8_t { Kept, LeftOut };

std::optional<Softmax> findSoftmax(const Attention &attention,
                                   Roundings roundings = Roundings::Kept);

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
/// A mask that is added hides a key if it is below this, as the lowest float and -inf are.
constexpr double kHidingAddend = -0x1p110;
/// With queries and keys below this, no score of a head comes near a mask that is added to hide it.
constexpr double kLargestModestFactor = 0x1p40;
constexpr double kLargestModestScore = 0x1p104;
static_assert(256 * kLargestModestFactor * kLargestModestFactor * kLargestScoreScale <=
              kLargestModestScore);

std::optional<Masking> findMasking(const Attention &attention,
                                   const std::optional<Softmax> &softmax,
                                   Roundings roundings = Roundings::Kept);

} // namespace tegula
