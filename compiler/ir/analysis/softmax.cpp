#include "compiler/ir/analysis/softmax.h"

#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <cmath>
#include <functional>

using namespace mlir;

namespace tegula {
namespace {

/// The tensor, behind any views, that `element` in the body of a generic is read from, or null.
Value sourceOf(Value element) {
  OpOperand *operand = element ? operandOf(element) : nullptr;
  return operand ? originOf(operand->get()) : nullptr;
}

/// Whether `op` converts between floats of 16 bits or more.
bool isConversion(Operation *op) {
  return isa_and_present<arith::ExtFOp, arith::TruncFOp>(op) &&
         op->getOperand(0).getType().getIntOrFloatBitWidth() >= 16 &&
         op->getResult(0).getType().getIntOrFloatBitWidth() >= 16;
}

/// `tensor`, which may be null, or what it is converted from if that may be left out.
Value unrounded(Value tensor, Roundings roundings) {
  Value element = tensor && roundings == Roundings::LeftOut ? yieldedFor(tensor) : nullptr;
  Operation *op = element ? element.getDefiningOp() : nullptr;
  Value source = isConversion(op) ? sourceOf(op->getOperand(0)) : nullptr;
  return source ? unrounded(source, roundings) : tensor;
}

Value sourceOf(Value element, Roundings roundings) {
  return unrounded(sourceOf(element), roundings);
}

/// Whether all elements of `tensor` are one float that passes `test`.
bool isFilledWith(Value tensor, function_ref<bool(const APFloat &)> test) {
  Value origin = originOf(tensor);
  Value element = yieldedFor(origin);
  APFloat number(0.0);
  return matchPattern(element ? element : origin, m_ConstantFloat(&number)) && test(number);
}

bool isLowest(const APFloat &number) {
  return number.isNegative() && number.isLargest();
}

struct Total {
  linalg::GenericOp reduction;
  /// A softmax that allows for empty rows raises its totals to a constant.
  bool isRaised = false;
};

/// The reduction that `element`, in the body of a generic, is the total of. It may be null.
Total totalBehind(Value element, Roundings roundings, bool (*isLeast)(const APFloat &)) {
  Value total = sourceOf(element, roundings);
  Value yielded = yieldedFor(total);
  auto raised = yielded ? yielded.getDefiningOp<arith::MaximumFOp>() : nullptr;
  FloatAttr least;
  bool isRaised =
      raised && matchPattern(raised.getRhs(), m_Constant(&least)) && isLeast(least.getValue());
  if (isRaised)
    total = sourceOf(raised.getLhs(), roundings);
  return {total ? total.getDefiningOp<linalg::GenericOp>() : nullptr, isRaised};
}

/// What the weights are before a rounding that may be left out. Null if they have another.
Value unroundedWeights(const Attention &attention, Roundings roundings) {
  Value weights = yieldedFor(unrounded(originOf(attention.weights.operand->get()), roundings));
  if (roundings == Roundings::LeftOut)
    return weights;
  auto rounding = weights ? weights.getDefiningOp<arith::TruncFOp>() : nullptr;
  if (rounding && rounding.getFastmath() == arith::FastMathFlags::contract &&
      rounding.getIn().getType() == attention.weights.factor.getType())
    return yieldedFor(sourceOf(rounding.getIn()));
  return isa<BlockArgument>(attention.weights.factor) ? weights : nullptr;
}

/// The argument of `generic` for its one operand that depends on the scores. Null if it has
/// several.
BlockArgument onlyPlacedArgument(linalg::GenericOp generic, const Placement &rows) {
  SmallVector<OpOperand *> placed = llvm::filter_to_vector(
      mappedOperands(generic), [&](OpOperand *operand) { return rows.placeOf(operand->get()); });
  return placed.size() == 1 ? generic.getMatchingBlockArgument(placed.front()) : nullptr;
}

/// How much `arithmetic` enlarges `score`, if it multiplies or divides that by a constant, and
/// perhaps adds something then. It is at least 1.
double scaleOf(Operation *arithmetic, Value score) {
  if (!isa_and_present<arith::MulFOp, arith::DivFOp, math::FmaOp>(arithmetic))
    return INFINITY;
  bool isFirst = arithmetic->getOperand(0) == score;
  bool divides = isa<arith::DivFOp>(arithmetic);
  APFloat number(0.0);
  if (!(isFirst || (!divides && arithmetic->getOperand(1) == score)) ||
      !matchPattern(arithmetic->getOperand(isFirst ? 1 : 0), m_ConstantFloat(&number)))
    return INFINITY;
  double factor = std::abs(number.convertToDouble());
  return std::max(divides ? 1 / factor : factor, 1.0);
}

/// What `arithmetic` adds to `score` or to a multiple of it, or null.
Value addendOf(Operation *arithmetic, Value score) {
  if (auto fused = dyn_cast_if_present<math::FmaOp>(arithmetic))
    return fused.getC();
  auto sum = dyn_cast_if_present<arith::AddFOp>(arithmetic);
  if (!sum || *score.user_begin() != sum)
    return nullptr;
  return sum.getLhs() == score ? sum.getRhs() : sum.getLhs();
}

} // namespace

std::optional<Attention> matchAttention(IndexSpace &space, Block &kernel) {
  SmallVector<Operation *> ops(llvm::make_pointer_range(kernel));
  const auto *seed = llvm::find_if(ops, [](Operation *op) { return op->hasAttr(kSeedAttr); });
  return seed == ops.end() ? std::nullopt : matchAttention(space, ops, *seed);
}

std::optional<Softmax> findSoftmax(const Attention &attention, Roundings roundings) {
  Value quotient = unroundedWeights(attention, roundings);
  auto division = quotient ? quotient.getDefiningOp<arith::DivFOp>() : nullptr;
  Value exponentials = division ? sourceOf(division.getLhs(), roundings) : nullptr;
  Value power = exponentials ? yieldedFor(exponentials) : nullptr;
  auto exp = power ? power.getDefiningOp<math::ExpOp>() : nullptr;
  Value shifted = exp ? yieldedFor(sourceOf(exp.getOperand(), roundings)) : nullptr;
  auto difference = shifted ? shifted.getDefiningOp<arith::SubFOp>() : nullptr;
  auto type = dyn_cast<FloatType>(getElementTypeOrSelf(attention.scores->getResult(0)));
  unsigned bits = difference ? difference.getType().getIntOrFloatBitWidth() : 0;
  if (!type || bits > type.getWidth() ||
      bits < (roundings == Roundings::Kept ? type.getWidth() : 16))
    return std::nullopt;

  Value logits = sourceOf(difference.getLhs());
  Total largest = totalBehind(difference.getRhs(), roundings, isLowest);
  Total sum = totalBehind(division.getRhs(), roundings,
                          [](const APFloat &x) { return x.isExactlyValue(1); });
  const Placement &rows = attention.rows;
  if (!logits || !rows.placeOf(logits) ||
      sourceOf(termOf<arith::MaximumFOp>(largest.reduction), roundings) !=
          unrounded(logits, roundings) ||
      sourceOf(termOf<arith::AddFOp>(sum.reduction), roundings) != exponentials)
    return std::nullopt;

  auto isOtherReduction = [&](Operation *op) {
    return isReduction(op) && op != attention.scores && op != largest.reduction &&
           op != sum.reduction;
  };
  if (llvm::any_of(llvm::make_first_range(rows.places()), isOtherReduction) ||
      !isFilledWith(largest.reduction.getOutputs().front(), std::mem_fn(&APFloat::isNegInfinity)) ||
      !isFilledWith(sum.reduction.getOutputs().front(), std::mem_fn(&APFloat::isZero)) ||
      (largest.isRaised != sum.isRaised))
    return std::nullopt;
  return Softmax{logits, sum.isRaised};
}

std::optional<Masking> findMasking(const Attention &attention,
                                   const std::optional<Softmax> &softmax, Roundings roundings) {
  linalg::GenericOp product = attention.scores;
  Value scores = product.getResult(0);
  // How much the scores have grown, while that is known.
  double scale =
      isFilledWith(product.getOutputs().front(), std::mem_fn(&APFloat::isZero)) ? 1 : INFINITY;
  while (scores.hasOneUse()) {
    Operation *user = *scores.user_begin();
    if (isReduction(user) || user->getNumResults() != 1)
      break;
    scores = user->getResult(0);
    if (viewedOperand(scores))
      continue;

    auto generic = dyn_cast<linalg::GenericOp>(user);
    BlockArgument score = generic ? onlyPlacedArgument(generic, attention.rows) : nullptr;
    Value yielded = yieldedFor(scores);
    Operation *last = score && score.hasOneUse() && yielded ? yielded.getDefiningOp() : nullptr;
    if (auto select = dyn_cast_if_present<arith::SelectOp>(last)) {
      if (score == select.getTrueValue())
        return Masking{generic, select.getCondition(), select.getFalseValue(), true};
      if (score == select.getFalseValue())
        return Masking{generic, select.getCondition(), select.getTrueValue(), false};
    }
    // All floats of 16 bits or more but f16 have room for a score that is modest.
    if (roundings == Roundings::LeftOut && isConversion(last) && last->getOperand(0) == score &&
        !yielded.getType().isF16())
      continue;
    Value addend = addendOf(last, score);
    if (!addend || isa<math::FmaOp>(last))
      scale *= scaleOf(last, score);
    if (addend && softmax && scores == unrounded(softmax->logits, roundings) &&
        scale <= kLargestScoreScale)
      return Masking{.generic = generic, .addend = addend};
    if (addend)
      scale = INFINITY;
  }
  return std::nullopt;
}

} // namespace tegula
