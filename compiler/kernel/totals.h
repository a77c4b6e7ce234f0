// The code of reducers (ir/analysis/reducer.h), for the lanes of a CPU and the threads of a GPU.
#pragma once

#include "compiler/ir/analysis/reducer.h"
#include "compiler/kernel/emitter.h"
#include "compiler/kernel/row_plan.h"

namespace tegula {

/// The totals of one reduction.
class Totals {
public:
  Totals(ElementGenerator &generator, mlir::linalg::GenericOp reduction)
      : generator_(generator), builder_(generator.builder()), reduction_(reduction),
        reducer_(*matchReducer(reduction)) {}

  Values start() const;
  /// Takes in the iteration `loops`, in the lanes that are on.
  Values step(mlir::ValueRange totals, llvm::ArrayRef<Index> loops) const;
  Values merge(mlir::ValueRange left, mlir::ValueRange right) const;
  /// Merges with the totals of another lane or thread, each of which `fetch` gets for one's own.
  Values mergeWith(mlir::ValueRange own, llvm::function_ref<mlir::Value(mlir::Value)> fetch) const;
  /// Merges with the initial values at `position`, and tells the generator the results.
  void finish(mlir::ValueRange totals, llvm::ArrayRef<Index> position) const;

private:
  ElementGenerator &generator_;
  VectorBuilder &builder_;
  mlir::linalg::GenericOp reduction_;
  Reducer reducer_;
};

/// The totals of the passes over one row (row_plan.h). Those of a pass are in one list, which has
/// `copies` of each reduction's in turn.
class Row {
public:
  /// Gives the whole row's totals for those of a lane or a thread.
  using MergeShares = llvm::function_ref<Values(const Totals &, Values)>;

  Row(Emitter &emitter, const Placement &placement, llvm::ArrayRef<Index> outer)
      : emitter_(emitter), placement_(placement), outer_(outer) {}

  Values start(const RowPass &pass, size_t copies = 1) const;
  void step(const RowPass &pass, llvm::ArrayRef<Index> inner,
            llvm::MutableArrayRef<mlir::Value> totals, size_t copies = 1, size_t copy = 0) const;
  /// Afterwards the generator has the narrow values that the pass has made possible.
  void finish(const RowPass &pass, mlir::ValueRange totals, MergeShares mergeShares,
              size_t copies = 1) const;

  Position positionOf(mlir::Value placed, llvm::ArrayRef<Index> inner = {}) const {
    return emitter_.positionAt(placement_, placed, outer_, inner);
  }

private:
  Emitter &emitter_;
  const Placement &placement_;
  Position outer_;
};

} // namespace tegula
