// An argmax may count on meeting its elements in order: JAX's keeps the NaN that came first,
// whatever its index. Where the indices count the steps, they tell which of two pairs came first.
// This has the body ask them, which makes it a reducer with the same result.
#include "compiler/graph/graph.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/index/views.h"

using namespace mlir;

namespace tegula {
namespace {

/// Whether `value`, in the body of a generic, is the counter of `loop`.
bool counts(Value value, unsigned loop) {
  if (auto cast = value.getDefiningOp<arith::IndexCastOp>()) {
    auto counter = cast.getIn().getDefiningOp<linalg::IndexOp>();
    return counter && counter.getDim() == loop && value.getType().getIntOrFloatBitWidth() >= 32;
  }
  OpOperand *operand = operandOf(value);
  if (!operand)
    return false;

  auto source = operand->get().getDefiningOp<linalg::GenericOp>();
  std::optional<unsigned> dimension = dimensionAlong(*operand, loop);
  return source && dimension && source.getNumResults() == 1 &&
         source.getIndexingMapsArray().back().isIdentity() &&
         counts(source.getBody()->getTerminator()->getOperand(0), *dimension);
}

/// Decides between two pairs as the body does when the one of the lower index comes first.
void askIndices(Selection selection, unsigned index) {
  arith::SelectOp choice = selection.choices[index];
  Operation *yield = choice->getBlock()->getTerminator();
  ImplicitLocOpBuilder builder(choice.getLoc(), yield);
  auto copyFolded = [&](Operation *op, ValueRange operands) {
    Operation *copy = clone(builder, op, op->getResultTypes(), operands);
    SmallVector<Value> folded;
    return succeeded(builder.tryFold(copy, folded)) && !folded.empty() ? folded[0]
                                                                       : copy->getResult(0);
  };
  auto decide = [&](SmallVector<Value> earlier, SmallVector<Value> later) {
    earlier[index] = arith::ConstantIntOp::create(builder, choice.getType(), 0);
    later[index] = arith::ConstantIntOp::create(builder, choice.getType(), 1);
    return selection.run<Value>(earlier, later, choice.getCondition(), copyFolded)[0];
  };

  Value inOrder = decide(selection.totals, selection.terms);
  Value reversed = decide(selection.terms, selection.totals);
  reversed = arith::XOrIOp::create(builder, reversed, arith::ConstantIntOp::create(builder, 1, 1));
  Value isInOrder = arith::CmpIOp::create(builder, arith::CmpIPredicate::slt,
                                          selection.totals[index], selection.terms[index]);
  Value condition = arith::SelectOp::create(builder, isInOrder, inOrder, reversed);

  if (choice.getTrueValue() != selection.totals[index])
    std::swap(selection.totals, selection.terms);
  for (auto [number, ifSo, otherwise] : llvm::enumerate(selection.totals, selection.terms))
    yield->setOperand(number, arith::SelectOp::create(builder, condition, ifSo, otherwise));
}

/// Whether both choose alike whenever the term's index is no lower than the total's.
bool agreeInOrder(const Selection &one, const Selection &other, unsigned index) {
  for (const Selection::Sample &total : one.samples())
    for (const Selection::Sample &term : one.samples())
      if (total[index].isNonNegative() && total[index].sle(term[index]) &&
          one.choose(total, term) != other.choose(total, term))
        return false;
  return true;
}

void orderTiesOf(linalg::GenericOp generic, const Selection &selection, unsigned index) {
  // Which of two equal floats is kept shows in the sign of a zero, and may change here.
  Value best = generic.getResult(1 - index);
  OpFoldResult start = uniformElement(generic.getOutputs()[index]);
  if (!counts(selection.terms[index], reductionLoops(generic).front()) || !start ||
      !isZeroInteger(start) ||
      !(best.use_empty() || selection.totals[1 - index].getType().isInteger()))
    return;

  OwningOpRef<linalg::GenericOp> copy = generic.clone();
  askIndices(*matchSelection(copy->getRegionOutputArgs()), index);
  std::optional<Reducer> reducer = matchReducer(*copy);
  if (reducer && agreeInOrder(selection, *reducer->selection, index))
    askIndices(selection, index);
}

} // namespace

LogicalResult orderTies(ModuleOp module) {
  module.walk([&](linalg::GenericOp generic) {
    for (unsigned index : {0, 1})
      if (generic.getNumReductionLoops() == 1 && !matchReducer(generic))
        if (std::optional<Selection> selection = matchSelection(generic.getRegionOutputArgs()))
          orderTiesOf(generic, *selection, index);
  });
  return success();
}

} // namespace tegula
