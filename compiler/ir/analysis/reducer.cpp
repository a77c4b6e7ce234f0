#include "compiler/ir/analysis/reducer.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {
namespace {

std::optional<Reducer> matchCombiners(ArrayRef<BlockArgument> totals) {
  ValueRange yielded = totals.front().getOwner()->getTerminator()->getOperands();
  Reducer reducer;
  for (auto [total, next] : llvm::zip_equal(totals, yielded)) {
    Operation *combiner = next.getDefiningOp();
    if (!hasExtremes(total) ||
        !isa_and_nonnull<arith::AddFOp, arith::MulFOp, arith::MaximumFOp, arith::MinimumFOp,
                         arith::AddIOp, arith::MulIOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp,
                         arith::MaxSIOp, arith::MinSIOp, arith::MaxUIOp, arith::MinUIOp>(
            combiner) ||
        !total.hasOneUse() || *total.user_begin() != combiner || !next.hasOneUse())
      return std::nullopt;

    reducer.identities.push_back(isa<arith::AddFOp>(combiner)
                                     ? FloatAttr::get(total.getType(), -0.0)
                                     : *arith::getNeutralElement(combiner));
    reducer.terms.push_back(combiner->getOperand(combiner->getOperand(0) == total ? 1 : 0));
    reducer.combiners.push_back(combiner);
  }
  return reducer;
}

} // namespace

Reducer::Values Reducer::merge(ValueRange left, ValueRange right, Apply apply) const {
  if (selection)
    return selection->run<Value>(Values(left), Values(right), selection->nexts(), apply);
  Values merged;
  for (auto [combiner, one, other] : llvm::zip_equal(combiners, left, right))
    merged.push_back(apply(combiner, {one, other}));
  return merged;
}

std::optional<Reducer> matchReducer(ArrayRef<BlockArgument> totals) {
  std::optional<Selection> selection = matchSelection(totals);
  if (!selection)
    return matchCombiners(totals);
  std::optional<SmallVector<TypedAttr>> identities = selection->identities();
  return identities ? std::optional(Reducer{*identities, selection->terms, {}, selection})
                    : std::nullopt;
}

std::optional<Reducer> matchReducer(linalg::GenericOp generic) {
  if (generic.getNumReductionLoops() == 0 ||
      !llvm::all_equal(ArrayRef(generic.getIndexingMapsArray()).take_back(generic.getNumResults())))
    return std::nullopt;
  return matchReducer(generic.getRegionOutputArgs());
}

Operation *onlyCombiner(linalg::GenericOp generic) {
  std::optional<Reducer> reducer =
      generic.getNumResults() == 1 ? matchReducer(generic) : std::nullopt;
  return reducer ? reducer->combiners.front() : nullptr;
}

} // namespace tegula
