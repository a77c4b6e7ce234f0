#include "compiler/kernel/attention_shortcuts.h"

#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula {
namespace {

/// What the elementwise generic that makes `tensor` yields, or null.
Value yieldedBy(Value tensor) {
  auto generic = tensor ? tensor.getDefiningOp<linalg::GenericOp>() : nullptr;
  if (!generic || isReduction(generic) || generic.getNumResults() != 1)
    return nullptr;
  return generic.getBody()->getTerminator()->getOperand(0);
}

/// The tensor that `element`, in the body of a generic, is read from. Null if it is computed there.
Value tensorOf(Value element) {
  auto argument = dyn_cast_if_present<BlockArgument>(element);
  auto generic =
      argument ? dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp()) : nullptr;
  return generic ? generic.getMatchingOpOperand(argument)->get() : nullptr;
}

/// Looks through reshapes, transposes and broadcasts.
Value originOf(Value tensor) {
  while (tensor) {
    auto reshape = tensor.getDefiningOp<tg::ReshapeOp>();
    Value source = reshape ? reshape.getSource() : tensorOf(yieldedBy(tensor));
    if (!source)
      break;
    tensor = source;
  }
  return tensor;
}

/// Whether `element`, in the body of a generic, is a score less the maximum of the scores.
bool isBelowMaximum(Value element) {
  Value yielded = yieldedBy(originOf(tensorOf(element)));
  auto difference = yielded ? yielded.getDefiningOp<arith::SubFOp>() : nullptr;
  Value subtracted = difference ? originOf(tensorOf(difference.getRhs())) : nullptr;
  auto reduction = subtracted ? subtracted.getDefiningOp<linalg::GenericOp>() : nullptr;
  Value term = termOf<arith::MaximumFOp>(reduction);
  return term && originOf(tensorOf(term)) == originOf(tensorOf(difference.getLhs()));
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
  Value quotient = yieldedBy(originOf(attention.weights.operand->get()));
  auto division = quotient ? quotient.getDefiningOp<arith::DivFOp>() : nullptr;
  if (!division || !isa<BlockArgument>(attention.weights.factor))
    return std::nullopt;

  Value exponentials = originOf(tensorOf(division.getLhs()));
  Value sum = originOf(tensorOf(division.getRhs()));
  if (!exponentials || !sum || !attention.rows.placeOf(exponentials) ||
      !attention.rows.placeOf(sum))
    return std::nullopt;

  Value power = yieldedBy(exponentials);
  Value term = termOf<arith::AddFOp>(sum.getDefiningOp<linalg::GenericOp>());
  if (!power || !power.getDefiningOp<math::ExpOp>() || !term ||
      originOf(tensorOf(term)) != exponentials)
    return std::nullopt;
  Operation *exp = power.getDefiningOp();
  return Normalization{exponentials, sum, isBelowMaximum(exp->getOperand(0)) ? exp : nullptr};
}

std::optional<Masking> findMasking(const Attention &attention) {
  Value scores = attention.scores->getResult(0);
  while (scores.hasOneUse()) {
    Operation *user = *scores.user_begin();
    if (isReduction(user) || user->getNumResults() != 1)
      break;
    scores = user->getResult(0);

    Value yielded = yieldedBy(scores);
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
