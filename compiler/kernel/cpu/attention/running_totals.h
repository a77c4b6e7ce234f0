// What a running softmax knows of the keys so far. For each query that is
//
//     largest   the largest logit
//     sum       of exp(logit - largest)
//     mixture   the sum of those exponentials times the values, one for each column
//     ceiling   above the logits of all keys that were skipped, or NaN if those cannot be ignored
//
// Two such merge by scaling each to the larger `largest`. They are f64, so their error does not
// grow with the keys. Where all keys fit one block, the mixture stays in the second product's sums.
#pragma once

#include "compiler/ir/dialect/formula.h"
#include "compiler/kernel/cpu/attention/tile.h"

namespace tegula::cpu {

/// `exp(x)` for an `x` that is not positive. A result that is denormal may be 0.
formula::Term decayOf(formula::Term x);

class RunningTotals {
public:
  /// Takes its scratch from the emitter.
  explicit RunningTotals(AttentionTile &tile);

  /// 1 if the keys take several blocks or parts, or none, and else 0.
  Index isMerged() const { return isMerged_; }

  /// For the tile's queries, and no keys.
  void clear();

  /// Takes in the largest of some more logits, and gives the largest of all so far.
  mlir::Value raise(Index step, mlir::Value largest);
  /// Adds the sum of their exponentials, which are relative to what `raise` gave.
  void addSum(Index step, mlir::Value sum);
  /// Adds the second product's sums, once all rows have been raised.
  void addMixed();
  void addCeiling(Index step, mlir::Value ceiling);

  /// Copies them to row number `firstRow` of `shared` and those after it, and merges such a copy.
  void publish(Buffer shared, Index firstRow);
  void merge(Buffer shared, Index firstRow);

  /// Leaves the weighted means as the second product's sums. Says whether one of them is not
  /// finite, or a skipped key may have had a weight.
  mlir::Value divide();

private:
  enum Field : uint8_t { Largest, Sum, Ceiling, Mixture };
  static_assert(Mixture == kPartHeader);

  mlir::Value load(Index step, Field field);
  void store(Index step, Field field, mlir::Value value);
  mlir::Value divideMixture(llvm::function_ref<mlir::Value(Index step, Index column)> mixtureAt);
  /// `mixture = mixture * fading + added`
  void blend(Index step, llvm::function_ref<mlir::Value(Index column)> added);

  AttentionTile &tile_;
  VectorBuilder &builder_;
  mlir::FloatType type_;
  Index columns_;
  Index isMerged_;
  /// A row of the first three fields for each query, a row of its mixture, and what `raise` has
  /// still to multiply that by.
  Buffer fields_;
  Buffer mixtures_;
  Buffer fadings_;
};

} // namespace tegula::cpu
