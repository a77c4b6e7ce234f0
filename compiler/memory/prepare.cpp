#include "compiler/memory/prepare.h"

#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/views.h"
#include "compiler/memory/liveness.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula {
namespace {

bool isTensor(Value value) {
  return isa<RankedTensorType>(value.getType());
}

void bypassUnchangedCarries(scf::ForOp loop) {
  for (auto [initial, argument, yielded, result] :
       llvm::zip(loop.getInitArgs(), loop.getRegionIterArgs(), loop.getYieldedValues(),
                 loop.getResults())) {
    if (withoutReshapes(yielded) != argument && (isTensor(initial) || yielded != initial))
      continue;
    Value(argument).replaceAllUsesWith(initial);
    result.replaceAllUsesWith(initial);
  }
}

void bypassUnchangedCarries(scf::WhileOp loop) {
  OperandRange forwarded = loop.getConditionOp().getArgs();
  for (auto [initial, before, yielded] :
       llvm::zip(loop.getInits(), loop.getBeforeArguments(), loop.getYieldOp().getResults())) {
    auto after = dyn_cast<BlockArgument>(withoutReshapes(yielded));
    if (!isTensor(initial) || !after || after.getOwner() != loop.getAfterBody() ||
        after.getType() != initial.getType() ||
        withoutReshapes(forwarded[after.getArgNumber()]) != before)
      continue;
    before.replaceAllUsesWith(initial);
    after.replaceAllUsesWith(initial);
    loop.getResult(after.getArgNumber()).replaceAllUsesWith(initial);
  }
}

/// The last op of its block that uses a tensor that `dispatch` overwrites.
Operation *lastReaderOf(tg::DispatchOp dispatch, func::FuncOp kernel,
                        const TensorLiveness &liveness) {
  Operation *last = dispatch;
  for (unsigned result : llvm::seq(dispatch.getNumResults())) {
    if (std::optional<unsigned> updated = updatedArgument(kernel, result)) {
      Value root = liveness.rootOf(dispatch.getArguments()[*updated]);
      Operation *reader = liveness.lastUserIn(dispatch->getBlock(), root);
      if (last->isBeforeInBlock(reader))
        last = reader;
    }
  }
  return last;
}

StringAttr globalOf(Operation *op) {
  if (auto load = dyn_cast<ml_program::GlobalLoadOp>(op))
    return load.getGlobal().getLeafReference();
  if (auto store = dyn_cast<ml_program::GlobalStoreOp>(op))
    return store.getGlobal().getLeafReference();
  return nullptr;
}

} // namespace

void bypassUnchangedCarries(func::FuncOp function) {
  // Inner loops go first, since an outer loop may pass a tensor through them.
  function.walk<WalkOrder::PostOrder>([](Operation *op) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      bypassUnchangedCarries(loop);
    else if (auto loop = dyn_cast<scf::WhileOp>(op))
      bypassUnchangedCarries(loop);
  });
}

void delayUpdates(func::FuncOp function, const SymbolTable &symbols) {
  TensorLiveness liveness(function);
  SmallVector<std::pair<Operation *, Operation *>> moves;
  function.walk([&](tg::DispatchOp dispatch) {
    auto kernel = symbols.lookup<func::FuncOp>(dispatch.getKernel());
    Operation *reader = lastReaderOf(dispatch, kernel, liveness);
    auto isAfterReader = [&](Operation *user) {
      return reader->isBeforeInBlock(reader->getBlock()->findAncestorOpInBlock(*user));
    };
    if (reader != dispatch && reader->getNextNode() &&
        llvm::all_of(dispatch->getUsers(), isAfterReader))
      moves.emplace_back(dispatch, reader);
  });

  // In program order, a reader is still in its old place when an update moves behind it.
  for (auto [update, reader] : moves)
    update->moveAfter(reader);
}

StoredGlobals deferGlobalStores(func::FuncOp function) {
  DenseSet<StringAttr> nested;
  function.walk([&](Operation *op) {
    if (globalOf(op) && op->getParentOp() != function)
      nested.insert(globalOf(op));
  });

  StoredGlobals globals;
  function.walk([&](ml_program::GlobalStoreOp store) {
    if (nested.contains(globalOf(store)))
      globals.immediate.insert(globalOf(store));
    else
      globals.returned.insert(globalOf(store));
  });

  DenseMap<StringAttr, Value> current;
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    StringAttr global = globalOf(&op);
    if (!global || !globals.returned.contains(global))
      continue;

    if (isa<ml_program::GlobalStoreOp>(op)) {
      current[global] = op.getOperand(0);
      op.erase();
    } else if (auto [known, isFirst] = current.try_emplace(global, op.getResult(0)); !isFirst) {
      op.getResult(0).replaceAllUsesWith(known->second);
      op.erase();
    }
  }

  Operation *returnOp = function.front().getTerminator();
  for (StringAttr global : globals.returned)
    returnOp->insertOperands(returnOp->getNumOperands(), current[global]);
  return globals;
}

} // namespace tegula
