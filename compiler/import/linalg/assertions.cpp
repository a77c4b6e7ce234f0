// A kernel cannot fail. So for the assertions in the body of a loop nest, a second nest finds the
// number of one that does not hold somewhere, or 0, and the host checks that.
#include "compiler/import/linalg/rewriter.h"
#include "compiler/ir/dialect/ops.h"

#include <mlir/Dialect/ControlFlow/IR/ControlFlowOps.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

using namespace mlir;
using linalg::GenericOp;

namespace tegula::linalg_input {
namespace {

/// Moves an assertion to just after the branch or loop that it is in. That gets one more result:
/// whether the condition held each time.
void moveOutward(cf::AssertOp assertion) {
  Operation *parent = assertion->getParentOp();
  Rewriter rewriter(parent);
  Value yes = rewriter.truth(true).value();
  bool isLoop = !isa<scf::IfOp>(parent);

  OperationState state(parent->getLoc(), parent->getName(), parent->getOperands(),
                       parent->getResultTypes(), parent->getAttrDictionary().getValue());
  state.addTypes(yes.getType());
  if (isLoop)
    state.addOperands(yes);
  for (Region &old : parent->getRegions()) {
    Region *region = state.addRegion();
    region->takeBody(old);
    if (region->empty()) {
      rewriter.createBlock(region);
      scf::YieldOp::create(rewriter);
    }

    Block &block = region->front();
    rewriter.setInsertionPoint(&block.back());
    Term holds = rewriter.term(isLoop ? block.addArgument(yes.getType(), state.location) : yes);
    if (assertion->getBlock() == &block)
      holds = holds & rewriter.term(assertion.getArg());
    block.back().insertOperands(block.back().getNumOperands(), holds.value());
  }

  rewriter.setInsertionPoint(parent);
  Operation *extended = rewriter.OpBuilder::create(state);
  assertion->moveAfter(extended);
  assertion.getArgMutable().assign(extended->getResults().back());
  (void)rewriter.replace(extended->getResults().drop_back());
}

/// Whether an assertion depends on the running values of a reduction.
bool assertsOnRunningValue(GenericOp nest) {
  DenseSet<Value> running;
  if (nest.getNumReductionLoops() != 0)
    running.insert_range(nest.getRegionOutputArgs());

  for (Operation &op : *nest.getBody()) {
    WalkResult walk = op.walk([&](Operation *inner) {
      auto isRunning = [&](Value operand) { return running.contains(operand); };
      return llvm::any_of(inner->getOperands(), isRunning) ? WalkResult::interrupt()
                                                           : WalkResult::advance();
    });
    if (walk.wasInterrupted() && isa<cf::AssertOp>(op))
      return true;
    if (walk.wasInterrupted())
      running.insert_range(op.getResults());
  }
  return false;
}

void eraseAssertions(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isa<cf::AssertOp>(op) || isOpTriviallyDead(&op))
      op.erase();
}

/// Copies the nest's body. The last element is the highest number of a failure so far, and so is
/// the last result, after what the body yields.
SmallVector<Value> evaluateAndCheck(Rewriter &rewriter, GenericOp nest, ValueRange elements) {
  IRMapping copies;
  copies.map(nest.getBody()->getArguments(), elements);
  Term failing = rewriter.zero(rewriter.getI32Type());
  int64_t number = 0;
  for (Operation &op : nest.getBody()->without_terminator()) {
    if (auto assertion = dyn_cast<cf::AssertOp>(op))
      failing =
          select(rewriter.term(copies.lookupOrDefault(assertion.getArg())), failing, ++number);
    else
      rewriter.clone(op, copies);
  }

  SmallVector<Value> results;
  for (Value yielded : nest.getBody()->getTerminator()->getOperands())
    results.push_back(copies.lookupOrDefault(yielded));
  results.push_back(failing.apply<arith::MaxSIOp>(rewriter.term(elements.back())).value());
  return results;
}

/// Reduces `inputs` to the highest number that `body` gives.
Value highestNumber(Rewriter &rewriter, ValueRange inputs, SmallVector<AffineMap> maps,
                    Rewriter::Body body) {
  maps.push_back(AffineMap::get(maps.front().getNumDims(), 0, rewriter.getContext()));
  Value none = rewriter.single(rewriter.zero(rewriter.getI32Type()).value(), 0);
  Value found = rewriter.loops(inputs, none, maps, body);
  eraseAssertions(*found.getDefiningOp<GenericOp>().getBody());
  return tensor::ExtractOp::create(rewriter, found, ValueRange());
}

Value findFailure(Rewriter &rewriter, GenericOp nest) {
  return highestNumber(
      rewriter, nest->getOperands(), nest.getIndexingMapsArray(),
      [&](ValueRange elements) { return evaluateAndCheck(rewriter, nest, elements).back(); });
}

/// Repeats the reduction, with a number beside each of its running values.
Value findFailureWhileReducing(Rewriter &rewriter, GenericOp nest) {
  Value last = nest.getOutputs().back();
  SmallVector<Value> outputs = nest.getOutputs();
  outputs.push_back(
      rewriter.generate(tensorType(last).clone(rewriter.getI32Type()), rewriter.sizes(last),
                        [&](ValueRange) { return rewriter.zero(rewriter.getI32Type()).value(); }));
  SmallVector<AffineMap> maps = nest.getIndexingMapsArray();
  maps.push_back(AffineMap(maps.back()));

  auto fill = [&](OpBuilder &inner, Location, ValueRange elements) {
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPointToEnd(inner.getInsertionBlock());
    linalg::YieldOp::create(rewriter, evaluateAndCheck(rewriter, nest, elements));
  };
  Value numbers = GenericOp::create(rewriter, ValueRange(outputs).getTypes(), nest.getInputs(),
                                    outputs, maps, nest.getIteratorTypesArray(), fill)
                      .getResults()
                      .back();
  return highestNumber(
      rewriter, numbers, {rewriter.getMultiDimIdentityMap(tensorType(numbers).getRank())},
      [&](ValueRange pair) -> Value { return arith::MaxSIOp::create(rewriter, pair[0], pair[1]); });
}

} // namespace

void moveAssertionsToHost(GenericOp nest) {
  SmallVector<cf::AssertOp> assertions;
  nest.walk([&](cf::AssertOp assertion) { assertions.push_back(assertion); });
  for (cf::AssertOp assertion : assertions)
    while (isa<scf::IfOp, scf::ForOp, scf::WhileOp>(assertion->getParentOp()))
      moveOutward(assertion);

  if (!assertions.empty()) {
    Rewriter rewriter(nest);
    Term failing =
        rewriter.term(assertsOnRunningValue(nest) ? findFailureWhileReducing(rewriter, nest)
                                                  : findFailure(rewriter, nest));
    int64_t number = 0;
    for (auto assertion : nest.getBody()->getOps<cf::AssertOp>())
      tg::CheckOp::create(rewriter, assertion.getLoc(), (failing != ++number).value(),
                          assertion.getMsg(), ValueRange());
  }
  eraseAssertions(*nest.getBody());
}

} // namespace tegula::linalg_input
