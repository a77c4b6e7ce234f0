// The loops over one row, which cover softmax and every norm without naming them.
//
// A pass is one loop over the row. It runs the reductions, and stores the results, that the passes
// before it have made possible. Softmax takes three: maximum, sum, quotient. Cheap values are
// computed again in each pass that needs them, and costly ones are kept in scratch.
#pragma once

#include "compiler/kernel/emitter.h"

#include <functional>
#include <vector>

namespace tegula {

class RowPasses {
public:
  /// Stores the wide result number `result` at `column`, which `inner` spells out.
  using StoreResult =
      llvm::function_ref<void(unsigned result, Index column, llvm::ArrayRef<Index> inner)>;

  struct Pass {
    llvm::SmallVector<mlir::linalg::GenericOp> reductions;
    /// The numbers of the wide results that it stores.
    llvm::SmallVector<unsigned> results;
    /// Wide values that it writes to scratch, and those that it reads from there.
    llvm::SmallVector<mlir::Value> saved;
    llvm::SmallVector<mlir::Value> restored;
    /// Narrow values that can be computed once it has ended.
    llvm::SmallVector<mlir::Value> enabled;
    bool isCostly = false;
  };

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
  void emitPass(const Pass &pass, StoreResult storeResult, llvm::ArrayRef<Stretch> stretches);
  void exchangeWithScratch(const Pass &pass, Index column, llvm::ArrayRef<Index> inner);
  void accumulate(mlir::linalg::GenericOp reduction, llvm::ArrayRef<Index> inner,
                  mlir::Value &total);
  void finishReduction(mlir::linalg::GenericOp reduction, llvm::ArrayRef<mlir::Value> partial);
  Position positionOf(mlir::Value placed, llvm::ArrayRef<Index> inner = {});

  Emitter &emitter_;
  VectorBuilder &builder_;
  ElementGenerator &generator_;
  const Placement &placement_;
  std::vector<Pass> passes_;
  Index rowLength_;
  Position row_;
  llvm::DenseMap<mlir::Value, Buffer> saved_;
};

} // namespace tegula
