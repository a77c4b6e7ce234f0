// The loops over one row, which cover softmax and every norm without naming them.
//
// A pass is one loop over the row. It runs the reductions, and stores the results, that the passes
// before it have made possible. Softmax takes three: maximum, sum, quotient.
#pragma once

#include "compiler/ir/analysis/placement.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

#include <vector>

namespace tegula {

struct RowPass {
  llvm::SmallVector<mlir::linalg::GenericOp> reductions;
  /// The numbers of the wide results that it stores.
  llvm::SmallVector<unsigned> results;
  /// Costly wide values that are worth writing to scratch, and those to read from there.
  llvm::SmallVector<mlir::Value> saved;
  llvm::SmallVector<mlir::Value> restored;
  /// Narrow values that can be computed once it has ended.
  llvm::SmallVector<mlir::Value> enabled;
  bool isCostly = false;

  /// For each total, as `Row` lists them: its type if it is a sum of floats, and else null.
  llvm::SmallVector<mlir::Type> sums(size_t copies = 1) const;
};

std::vector<RowPass> planRowPasses(const Placement &placement, mlir::ValueRange results);

} // namespace tegula
