#include "compiler/kernel/row_plan.h"

#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/analysis/sums.h"

#include <set>

using namespace mlir;

namespace tegula {
namespace {

/// Decides which passes compute, keep or restore the wide values, from the last op to the first.
void planWideValues(const Placement &placement, DenseMap<Operation *, std::set<size_t>> neededIn,
                    MutableArrayRef<RowPass> passes) {
  for (const auto &[op, place] : llvm::reverse(placement.places())) {
    std::set<size_t> runsIn = neededIn[op];
    if (runsIn.empty() || !(place.isWide || isReduction(op)))
      continue;

    if (costOf(op) == Cost::Costly) {
      size_t first = *runsIn.begin();
      passes[first].isCostly = true;
      if (runsIn.size() > 1)
        llvm::append_range(passes[first].saved, op->getResults());
      for (size_t later : llvm::drop_begin(runsIn))
        llvm::append_range(passes[later].restored, op->getResults());
      runsIn = {first};
    }
    for (Value operand : op->getOperands())
      if (const Placement::Place *source = placement.placeOf(operand); source && source->isWide)
        neededIn[operand.getDefiningOp()].insert(runsIn.begin(), runsIn.end());
  }
}

} // namespace

SmallVector<Type> RowPass::sums(size_t copies) const {
  SmallVector<Type> types;
  for (linalg::GenericOp reduction : reductions)
    for (size_t copy = 0; copy < copies; ++copy)
      types.append(findSums(reduction.getRegionOutputArgs()));
  return types;
}

std::vector<RowPass> planRowPasses(const Placement &placement, ValueRange results) {
  std::vector<RowPass> passes;
  auto passAt = [&](size_t number) -> RowPass & {
    passes.resize(std::max(passes.size(), number + 1));
    return passes[number];
  };

  // How many passes must end before each op's results exist.
  DenseMap<Operation *, size_t> passesBefore;
  DenseMap<Operation *, std::set<size_t>> neededIn;
  for (const auto &[op, place] : placement.places()) {
    size_t before = 0;
    for (Value operand : op->getOperands())
      before = std::max(before, passesBefore.lookup(operand.getDefiningOp()));

    if (isReduction(op) && !place.isWide) {
      passAt(before).reductions.push_back(cast<linalg::GenericOp>(op));
      neededIn[op].insert(before++);
    } else if (!place.isWide) {
      llvm::append_range(passAt(before - 1).enabled, op->getResults());
    }
    passesBefore[op] = before;
  }

  for (auto [number, result] : llvm::enumerate(results)) {
    if (!placement.placeOf(result)->isWide)
      continue;
    size_t pass = passesBefore[result.getDefiningOp()];
    passAt(pass).results.push_back(number);
    neededIn[result.getDefiningOp()].insert(pass);
  }
  planWideValues(placement, std::move(neededIn), passes);
  return passes;
}

} // namespace tegula
