// What a thread knows of a query, from the keys so far:
//
//     largest   the largest logit
//     sum       of exp(logit - largest)
//     mixture   the sum of those exponentials times the values, one for each of its columns
//
// When a larger logit comes, the sums *fade* by the exponential of the difference.
#pragma once

#include "compiler/kernel/gpu/attention/tile.h"

namespace tegula::gpu {

struct RunningRow {
  mlir::Value largest;
  mlir::Value sum;
  Values mixture;
};

using RunningRows = llvm::SmallVector<RunningRow>;

class RunningTotals {
public:
  using Merge = llvm::function_ref<formula::Term(formula::Term, formula::Term)>;

  RunningTotals(Workgroup &workgroup, mlir::FloatType type);

  /// Makes all further weights smaller by the factor 2^`bits`, where that is an i32.
  void damp(mlir::Value bits);

  RunningRows empty(int64_t rows, int64_t columns) const;
  /// Takes in some logits, and gives their weights. So many neighbouring threads, the `sharers`,
  /// have the row's other logits. They agree on the largest, and each keeps its own sum.
  Values weigh(RunningRow &row, mlir::ValueRange logits, int64_t sharers) const;
  void fade(RunningRow &row, mlir::Value largest) const;

  /// Runs `body` for each index below `count`. If a step adds `terms` to each sum, a long loop
  /// banks them (kernel/sum_loop.h).
  RunningRows loop(Index count, std::optional<int64_t> terms, const RunningRows &initial,
                   llvm::function_ref<void(Index, RunningRows &)> body) const;
  RunningRows when(mlir::Value condition, const RunningRows &rows,
                   llvm::function_ref<void(RunningRows &)> body) const;

  /// `exp(logit - largest)`, which may be 0 where it is denormal.
  mlir::Value decay(mlir::Value logit, mlir::Value largest) const;
  /// It ignores a NaN in `logit`, which spoils the sum instead.
  mlir::Value larger(mlir::Value largest, mlir::Value logit) const;
  mlir::Value multiplyAdd(mlir::Value left, mlir::Value right, mlir::Value sum) const;
  /// Over each so many neighbouring threads of a subgroup.
  mlir::Value sumAmong(int64_t sharers, mlir::Value own) const;

private:
  bool hasQuickExp2() const;
  mlir::Value weightOf(mlir::Value logit, mlir::Value largest) const;

  Workgroup &workgroup_;
  VectorBuilder &builder_;
  mlir::FloatType type_;
  /// A factor, or its logarithm where the exponential is quick. Null if there is none.
  mlir::Value damping_;
};

/// The values of all threads, merged in a fixed order. All of them must call it.
mlir::Value mergeThreads(Workgroup &workgroup, mlir::Value own, RunningTotals::Merge merge);

} // namespace tegula::gpu
