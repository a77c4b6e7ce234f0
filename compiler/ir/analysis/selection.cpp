#include "compiler/ir/analysis/selection.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

using namespace mlir;

namespace tegula {
namespace {

/// Adds the ops that make `condition`, if they only compare totals with their own terms.
bool addTests(Selection &selection, Value condition) {
  Operation *op = condition.getDefiningOp();
  auto isTest = [&](Value operand) { return addTests(selection, operand); };
  auto isWithinPair = [&](size_t number) {
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      return operand == selection.totals[number] || operand == selection.terms[number];
    });
  };

  bool isKnown =
      selection.ops.contains(op) ||
      (isa_and_present<arith::CmpFOp, arith::CmpIOp>(op) && (isWithinPair(0) || isWithinPair(1))) ||
      (isa_and_present<arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::SelectOp,
                       arith::ConstantOp>(op) &&
       llvm::all_of(op->getOperands(), isTest));
  if (isKnown)
    selection.ops.insert(op);
  return isKnown;
}

/// An element or a counter, perhaps converted.
bool isTerm(Value value, ArrayRef<BlockArgument> totals) {
  while (isa_and_present<CastOpInterface>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return !llvm::is_contained(totals, value) &&
         (isa<BlockArgument>(value) || value.getDefiningOp<linalg::IndexOp>());
}

APInt evaluate(Operation *op, ArrayRef<APInt> operands) {
  if (auto compare = dyn_cast<arith::CmpFOp>(op)) {
    const llvm::fltSemantics &format =
        cast<FloatType>(compare.getLhs().getType()).getFloatSemantics();
    return {1, arith::applyCmpPredicate(compare.getPredicate(), APFloat(format, operands[0]),
                                        APFloat(format, operands[1]))};
  }
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return {1, arith::applyCmpPredicate(compare.getPredicate(), operands[0], operands[1])};
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return cast<IntegerAttr>(constant.getValue()).getValue();
  if (isa<arith::SelectOp>(op))
    return operands[operands[0].isOne() ? 1 : 2];
  if (isa<arith::XOrIOp>(op))
    return operands[0] ^ operands[1];
  return isa<arith::AndIOp>(op) ? operands[0] & operands[1] : operands[0] | operands[1];
}

/// The ends of every order that a comparison can mean, and a NaN.
SmallVector<APInt> samplesOf(Type type) {
  unsigned bits = type.getIntOrFloatBitWidth();
  if (auto number = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &format = number.getFloatSemantics();
    return {APFloat::getInf(format, /*Negative=*/true).bitcastToAPInt(), APInt::getZero(bits),
            APFloat::getInf(format).bitcastToAPInt(), APFloat::getNaN(format).bitcastToAPInt()};
  }
  SmallVector<APInt> samples{APInt::getZero(bits), APInt::getAllOnes(bits)};
  if (bits > 1)
    samples.append({APInt::getSignedMinValue(bits), APInt::getSignedMaxValue(bits)});
  return samples;
}

TypedAttr attributeOf(Type type, const APInt &bits) {
  if (auto number = dyn_cast<FloatType>(type))
    return FloatAttr::get(type, APFloat(number.getFloatSemantics(), bits));
  return IntegerAttr::get(type, bits);
}

} // namespace

SmallVector<Selection::Sample> Selection::samples() const {
  SmallVector<Sample> pairs;
  for (const APInt &first : samplesOf(totals[0].getType()))
    for (const APInt &second : samplesOf(totals[1].getType()))
      pairs.push_back({first, second});
  return pairs;
}

Selection::Sample Selection::choose(const Sample &total, const Sample &term) const {
  return run<APInt>(total, term, nexts(), evaluate);
}

std::optional<SmallVector<TypedAttr>> Selection::identities() const {
  // It is a ranking if each two samples have one winner, and no two samples win equally often.
  SmallVector<Sample> all = samples();
  SmallVector<const Sample *> byWins(all.size());
  for (const Sample &one : all) {
    size_t wins = 0;
    for (const Sample &other : all) {
      Sample winner = choose(one, other);
      if (winner != choose(other, one) || (winner != one && winner != other))
        return std::nullopt;
      wins += winner != other ? 1 : 0;
    }
    if (std::exchange(byWins[wins], &one))
      return std::nullopt;
  }
  const Sample &worst = *byWins.front();
  return {{attributeOf(totals[0].getType(), worst[0]), attributeOf(totals[1].getType(), worst[1])}};
}

std::optional<Selection> matchSelection(ArrayRef<BlockArgument> totals) {
  if (totals.size() != 2 || !llvm::all_of(totals, hasExtremes))
    return std::nullopt;

  Selection selection;
  for (auto [total, next] :
       llvm::zip_equal(totals, totals[0].getOwner()->getTerminator()->getOperands())) {
    auto choice = next.getDefiningOp<arith::SelectOp>();
    if (!choice || (choice.getTrueValue() != total && choice.getFalseValue() != total))
      return std::nullopt;
    Value term = choice.getTrueValue() == total ? choice.getFalseValue() : choice.getTrueValue();
    if (!isTerm(term, totals) || llvm::is_contained(selection.terms, term))
      return std::nullopt;
    selection.totals.push_back(total);
    selection.terms.push_back(term);
    selection.choices.push_back(choice);
  }

  for (arith::SelectOp choice : selection.choices)
    if (!addTests(selection, choice.getCondition()))
      return std::nullopt;
  selection.ops.insert_range(selection.choices);
  return selection;
}

} // namespace tegula
