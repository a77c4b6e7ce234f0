#include "compiler/ir/analysis/attention.h"

#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/feeds_attention.h"
#include "compiler/ir/index/index_maps.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

bool isHeadSized(linalg::GenericOp generic, ArrayRef<unsigned> loops) {
  return staticExtent(generic, loops).value_or(kLargestHead + 1) <= kLargestHead;
}

/// Whether the second product sums over the keys, and shares its values among all queries.
bool mixesRows(IndexSpace &space, const Attention &attention) {
  linalg::GenericOp mixing = attention.mixing;
  const Placement &rows = attention.rows;
  if (!mixing.getMatchingIndexingMap(attention.weights.operand).isProjectedPermutation(true))
    return false;

  Position loops = mixingLoops(space, attention, rows.outer(), rows.inner());
  Position sizes = loopSizes(space, mixing);
  for (auto [loop, size] : llvm::enumerate(sizes))
    if (!size.is(1) && loops[loop].constant() && !llvm::is_contained(attention.values.loops, loop))
      return false;

  Position queries = pick(rows.places().front().second.loops, attention.scoring.rows.loops);
  return !dependsOnAny(pick(loops, parallelLoops(mixing)), rows.inner()) &&
         !dependsOnAny(pick(loops, reductionLoops(mixing)), rows.outer()) &&
         !dependsOnAny(operandPosition(space, *attention.values.operand, loops), queries);
}

std::optional<Attention> matchWithQueries(IndexSpace &space, ArrayRef<Operation *> between,
                                          linalg::GenericOp scores, const Contraction &scoring,
                                          linalg::GenericOp mixing) {
  Placement rows(space, scores, scoring.columns.loops);
  auto isStrayReduction = [&](Operation *op) {
    return isReduction(op) && !rows.places().contains(op);
  };
  if (rows.inner().empty() || !rows.extend(between) || llvm::any_of(between, isStrayReduction))
    return std::nullopt;

  Contraction sides = *matchContraction(mixing);
  if (!rows.placeOf(sides.rows.operand->get()))
    std::swap(sides.rows, sides.columns);
  const Placement::Place *weights = rows.placeOf(sides.rows.operand->get());
  if (!weights || !weights->isWide || !isHeadSized(scores, scoring.depthLoops) ||
      !isHeadSized(mixing, sides.columns.loops))
    return std::nullopt;

  Attention attention{scores, scoring, std::move(rows), mixing, sides.rows, sides.columns};
  return mixesRows(space, attention) ? std::optional(std::move(attention)) : std::nullopt;
}

/// The ops that `last` is computed from, among `ops`.
SmallVector<Operation *> opsBefore(ArrayRef<Operation *> ops, Operation *last) {
  llvm::DenseSet<Operation *> needed{last};
  SmallVector<Operation *> found;
  for (Operation *op : llvm::reverse(ops)) {
    if (!needed.contains(op))
      continue;
    if (op != last)
      found.push_back(op);
    op->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        needed.insert(operand.getDefiningOp());
    });
  }
  std::ranges::reverse(found);
  return found;
}

/// The rows' values are gone by the time of the second product, so only its weights may be one.
bool isReadOnlyAsWeights(const Attention &attention, ArrayRef<Operation *> ops) {
  auto readsRows = [&](Operation *inner) {
    return llvm::any_of(inner->getOpOperands(), [&](OpOperand &operand) {
      return &operand != attention.weights.operand && attention.rows.placeOf(operand.get());
    });
  };
  return llvm::none_of(ops, [&](Operation *op) {
    return !attention.rows.places().contains(op) && anyOpIn(op, readsRows);
  });
}

} // namespace

std::optional<Attention> matchAttention(IndexSpace &space, ArrayRef<Operation *> ops,
                                        Operation *mixing) {
  SmallVector<Operation *> between = opsBefore(ops, mixing);
  const auto *first = llvm::find_if(between, isReduction);
  if (first == between.end() || llvm::any_of(ops, hasScalarLoops))
    return std::nullopt;

  // The weights replace the scores in scratch.
  auto scores = cast<linalg::GenericOp>(*first);
  std::optional<Contraction> scoring = matchContraction(scores);
  if (!scoring ||
      getElementTypeOrSelf(scores.getResult(0)) != getElementTypeOrSelf(mixing->getResult(0)))
    return std::nullopt;

  for (int attempt = 0; attempt < 2; ++attempt, std::swap(scoring->rows, scoring->columns)) {
    std::optional<Attention> attention =
        matchWithQueries(space, between, scores, *scoring, cast<linalg::GenericOp>(mixing));
    if (attention && isReadOnlyAsWeights(*attention, ops))
      return attention;
  }
  return std::nullopt;
}

bool hasShapeOfAttention(linalg::GenericOp mixing, const Contraction &sides) {
  SmallVector<unsigned> rowLoops = sides.batchLoops;
  llvm::append_range(rowLoops, sides.rows.loops);
  return staticExtent(mixing, rowLoops).value_or(kFewestAttentionRows) >= kFewestAttentionRows &&
         isHeadSized(mixing, sides.columns.loops);
}

Position mixingLoops(IndexSpace &space, const Attention &attention, ArrayRef<Index> outer,
                     ArrayRef<Index> key) {
  linalg::GenericOp mixing = attention.mixing;
  auto weights = cast<OpResult>(attention.weights.operand->get());
  Position position =
      resultPosition(space, weights, attention.rows.loopsAt(weights.getOwner(), outer, key));

  Position loops(mixing.getNumLoops(), space.constant(0));
  for (auto [result, index] : llvm::zip_equal(
           mixing.getMatchingIndexingMap(attention.weights.operand).getResults(), position))
    if (auto loop = dyn_cast<AffineDimExpr>(result))
      loops[loop.getPosition()] = index;
  return loops;
}

} // namespace tegula
