// The passes over a row (see row_plan.h), as a CPU makes them. Cheap values are computed again in
// each pass that needs them, and costly ones are kept in scratch.
#pragma once

#include "compiler/kernel/totals.h"

#include <functional>
#include <vector>

namespace tegula::cpu {

class RowPasses {
public:
  /// Stores the wide result number `result` at `column`, which `inner` spells out.
  using StoreResult =
      llvm::function_ref<void(unsigned result, Index column, llvm::ArrayRef<Index> inner)>;

  /// Takes its scratch from `emitter`.
  RowPasses(Emitter &emitter, const Placement &placement, mlir::ValueRange results);

  /// A part of a row. `bind` tells the generator those values at a column that it need not compute.
  struct Stretch {
    VectorBuilder::Span span;
    std::function<void(Index column, llvm::ArrayRef<Index> inner)> bind;
  };

  /// Afterwards the generator has the row's narrow values. Any `stretches` make up the whole row.
  void emitRow(llvm::ArrayRef<Index> outer, StoreResult storeResult,
               llvm::ArrayRef<Stretch> stretches = {});

private:
  void emitPass(const Row &row, const RowPass &pass, StoreResult storeResult,
                llvm::ArrayRef<Stretch> stretches);
  void exchangeWithScratch(const Row &row, const RowPass &pass, Index column,
                           llvm::ArrayRef<Index> inner);

  Emitter &emitter_;
  VectorBuilder &builder_;
  ElementGenerator &generator_;
  const Placement &placement_;
  std::vector<RowPass> passes_;
  Index rowLength_;
  llvm::DenseMap<mlir::Value, Buffer> saved_;
};

} // namespace tegula::cpu
