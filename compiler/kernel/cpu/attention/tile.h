// Kernels for two products with work on rows between them (see ir/analysis/attention.h).
//
// A tile is a block of queries. Their scores go to scratch and become weights where they lie, and
// the second product reads them from there, so they never leave the cache. A softmax does that for
// a block of keys at a time (running_softmax.cpp), and anything else for whole rows
// (whole_rows.cpp). This is what the two share.
//
// Keys that a mask hides from all of a tile's queries are left out of both products. The mask is
// evaluated, not analysed, so it may be causal, a window, a padding or a position in a cache.
#pragma once

#include "compiler/ir/analysis/softmax.h"
#include "compiler/kernel/cpu/product/loop_nest.h"
#include "compiler/schedule/cpu/attention.h"

namespace tegula::cpu {

class AttentionTile : public AttentionKernel {
public:
  explicit AttentionTile(Emitter &emitter);

  /// The position of a row among the scores.
  Position rowOf(Index step) const;
  mlir::Value elementAt(mlir::Value placed, Index step, Index key);
  mlir::Value weightAt(Index step, Index key);
  /// A value in the body of the mask's op.
  mlir::Value maskValue(mlir::Value wanted, Index step, Index key);
  /// Tells the generator what a select makes of a hidden score.
  void bindHidden(Index step, Index key);

  /// Whether `test` holds for some index of `span`, in some round of `rounds`.
  mlir::Value holdsAnywhere(Index rounds, Span span,
                            llvm::function_ref<mlir::Value(Index round, Index)> test);
  /// Those of `keys` up to the last group that some query sees. The search starts from the end.
  Span visiblePart(Span keys);
  /// Whether the value of some of `keys` is not finite. No weight of zero hides that.
  mlir::Value hasOddValue(Span keys);

  Span allColumns() const;
  Index asCount(mlir::Value value) const;

  Emitter &emitter() const { return emitter_; }
  const Attention &attention() const { return attention_; }
  const Placement &epilogue() const { return epilogue_; }
  const Product &scoring() const { return first_; }

  std::optional<Softmax> softmax;
  AttentionSchedule schedule;
  std::optional<Masking> masking;
  ProductPlan scoringPlan;
  LoopNest scores;
  ProductPlan mixingPlan;
  LoopNest mixed;

  // The current tile.
  Index batch;
  Span queries;

private:
  Position innerOf(Index key) const;
  mlir::Value isVisible(Index step, Index key);
};

void emitWholeRows(AttentionTile &tile);
void emitRunningSoftmax(AttentionTile &tile);

} // namespace tegula::cpu
