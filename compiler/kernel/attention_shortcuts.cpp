#include "compiler/kernel/attention_shortcuts.h"

#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula {
namespace {

/// The tensor, behind any views, that `element` in the body of a generic is read from, or null.
Value sourceOf(Value element) {
  OpOperand *operand = operandOf(element);
  return operand ? originOf(operand->get()) : nullptr;
}

/// The reduction that `element`, in the body of a generic, is the total of.
/// A softmax that allows for empty rows raises its totals to a constant on the way.
linalg::GenericOp totalBehind(Value element, bool (*isLeast)(const APFloat &)) {
  Value total = sourceOf(element);
  Value yielded = yieldedFor(total);
  auto raised = yielded ? yielded.getDefiningOp<arith::MaximumFOp>() : nullptr;
  FloatAttr least;
  if (raised && matchPattern(raised.getRhs(), m_Constant(&least)) && isLeast(least.getValue()))
    total = sourceOf(raised.getLhs());
  return total ? total.getDefiningOp<linalg::GenericOp>() : nullptr;
}

/// What the weights are before a rounding that may be left out. Null if they have another.
Value unroundedWeights(const Attention &attention) {
  Value weights = yieldedFor(originOf(attention.weights.operand->get()));
  auto rounding = weights ? weights.getDefiningOp<arith::TruncFOp>() : nullptr;
  if (rounding && rounding.getFastmath() == arith::FastMathFlags::contract &&
      rounding.getIn().getType() == attention.weights.factor.getType())
    return yieldedFor(sourceOf(rounding.getIn()));
  return isa<BlockArgument>(attention.weights.factor) ? weights : nullptr;
}

/// The maximum of the scores, if `element` in the body of a generic is a score less that. Else
/// null.
linalg::GenericOp maximumAbove(Value element) {
  Value yielded = yieldedFor(sourceOf(element));
  auto difference = yielded ? yielded.getDefiningOp<arith::SubFOp>() : nullptr;
  auto isLowest = [](const APFloat &least) { return least.isNegative() && least.isLargest(); };
  linalg::GenericOp maximum = difference ? totalBehind(difference.getRhs(), isLowest) : nullptr;
  Value term = termOf<arith::MaximumFOp>(maximum);
  return sourceOf(term) && sourceOf(term) == sourceOf(difference.getLhs()) ? maximum : nullptr;
}

/// The argument of `generic` for its one operand that depends on the scores. Null if it has
/// several.
BlockArgument onlyPlacedArgument(linalg::GenericOp generic, const Placement &rows) {
  SmallVector<OpOperand *> placed = llvm::filter_to_vector(
      mappedOperands(generic), [&](OpOperand *operand) { return rows.placeOf(operand->get()); });
  return placed.size() == 1 ? generic.getMatchingBlockArgument(placed.front()) : nullptr;
}

} // namespace

std::optional<Normalization> findNormalization(const Attention &attention) {
  Value quotient = unroundedWeights(attention);
  auto division = quotient ? quotient.getDefiningOp<arith::DivFOp>() : nullptr;
  if (!division)
    return std::nullopt;

  Value exponentials = sourceOf(division.getLhs());
  Value sum = sourceOf(division.getRhs());
  if (!exponentials || !sum || !attention.rows.placeOf(exponentials) ||
      !attention.rows.placeOf(sum))
    return std::nullopt;

  Value power = yieldedFor(exponentials);
  auto isOne = [](const APFloat &least) { return least.isExactlyValue(1); };
  Value term = termOf<arith::AddFOp>(totalBehind(division.getRhs(), isOne));
  if (!power || !power.getDefiningOp<math::ExpOp>() || sourceOf(term) != exponentials)
    return std::nullopt;
  Operation *exp = power.getDefiningOp();
  linalg::GenericOp maximum = maximumAbove(exp->getOperand(0));
  return Normalization{exponentials, sum, maximum ? exp : nullptr,
                       maximum ? onlyCombiner(maximum) : nullptr};
}

std::optional<Masking> findMasking(const Attention &attention) {
  Value scores = attention.scores->getResult(0);
  while (scores.hasOneUse()) {
    Operation *user = *scores.user_begin();
    if (isReduction(user) || user->getNumResults() != 1)
      break;
    scores = user->getResult(0);

    Value yielded = yieldedFor(scores);
    auto select = yielded ? yielded.getDefiningOp<arith::SelectOp>() : nullptr;
    if (!select)
      continue;
    auto generic = cast<linalg::GenericOp>(user);
    BlockArgument score = onlyPlacedArgument(generic, attention.rows);
    if (!score || !score.hasOneUse())
      continue;
    if (score == select.getTrueValue())
      return Masking{generic, select.getCondition(), select.getFalseValue(), true};
    if (score == select.getFalseValue())
      return Masking{generic, select.getCondition(), select.getTrueValue(), false};
  }
  return std::nullopt;
}

} // namespace tegula
