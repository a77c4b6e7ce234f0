// A *reducer* is a reduction that may be done in any order, and so be shared among lanes, threads
// and parts. Each share starts its totals from the identities, and steps by merging them with the
// terms of one iteration. Then the totals of the shares are merged, and last the initial values.
#pragma once

#include "compiler/ir/analysis/selection.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

#include <optional>

namespace tegula {

struct Reducer {
  using Values = llvm::SmallVector<mlir::Value>;
  /// Writes a copy of an op of the body, on other operands.
  using Apply = llvm::function_ref<mlir::Value(mlir::Operation *, mlir::ValueRange operands)>;

  /// These have an entry for each total. Terms are values of the body that depend on no total.
  llvm::SmallVector<mlir::TypedAttr> identities;
  Values terms;
  /// Either each total has an op of its own, as a sum or a maximum has, or there is a selection.
  llvm::SmallVector<mlir::Operation *> combiners;
  std::optional<Selection> selection;

  Values merge(mlir::ValueRange left, mlir::ValueRange right, Apply apply) const;
};

/// `totals` are the arguments of a body that yields their next values.
std::optional<Reducer> matchReducer(llvm::ArrayRef<mlir::BlockArgument> totals);
std::optional<Reducer> matchReducer(mlir::linalg::GenericOp generic);

/// The op of `total = op(total, term)`, if `generic` is a reducer with just that total. Else null.
mlir::Operation *onlyCombiner(mlir::linalg::GenericOp generic);

/// The term of such a reducer whose op is one of `Ops`, or null. `generic` may be null.
template <typename... Ops>
mlir::Value termOf(mlir::linalg::GenericOp generic) {
  bool isSuch = generic && llvm::isa_and_present<Ops...>(onlyCombiner(generic));
  return isSuch ? matchReducer(generic)->terms.front() : nullptr;
}

} // namespace tegula
