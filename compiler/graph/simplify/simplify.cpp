#include "compiler/graph/graph.h"
#include "compiler/graph/simplify/rules.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/dialect/shapes.h"

#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;

namespace tegula {
namespace {

/// One sweep does all that follows from earlier ops. More are for what a loop learns from its body,
/// which takes about one for each level of nesting.
constexpr int kMostSweeps = 8;

bool applyRules(Operation *op, Sweep &sweep) {
  if (sweep.enclosingTensorOp() && copyHostConstants(op, sweep))
    return true;

  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<func::ReturnOp, linalg::GenericOp, linalg::IndexOp, scf::ForOp, scf::IfOp, scf::WhileOp,
            tensor::DimOp, tensor::EmptyOp, tensor::ExtractOp, tensor::ExtractSliceOp,
            tensor::InsertSliceOp, tg::CheckOp, tg::ReshapeOp>(
          [&](auto known) { return simplify(known, sweep); })
      .Case<tg::ScanOp, tg::ScatterOp, tg::SortOp>([&](auto) { return absorbCasts(op, sweep); })
      .Default([&](Operation *) { return simplifyScalar(op, sweep); });
}

/// Ties an argument to its own sizes just before its elements are first used. If a check has by
/// then proved one of them equal to another value, the sweep puts that value there. If not, the tie
/// goes.
void tieToSizes(BlockArgument argument) {
  auto type = dyn_cast<RankedTensorType>(argument.getType());
  if (!type || type.hasStaticShape())
    return;

  SmallVector<OpOperand *> reads;
  Operation *first = nullptr;
  for (OpOperand &use : argument.getUses()) {
    if (isa<tensor::DimOp>(use.getOwner()))
      continue;
    reads.push_back(&use);
    Operation *user = argument.getOwner()->findAncestorOpInBlock(*use.getOwner());
    if (!first || user->isBeforeInBlock(first))
      first = user;
  }
  if (!first)
    return;

  OpBuilder builder(first);
  Value tied = reshapeTo(builder, argument, type, sizesOf(builder, argument));
  for (OpOperand *read : reads)
    read->set(tied);
}

} // namespace

LogicalResult simplifyGraph(ModuleOp module) {
  Sweep sweep(module.getContext(), applyRules);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.getBody().hasOneBlock())
      continue;
    removeDeadCode(function);
    llvm::for_each(function.getArguments(), tieToSizes);

    for (int count = 0; count < kMostSweeps; ++count) {
      FailureOr<bool> hasChanged = sweep.run(function);
      if (failed(hasChanged))
        return failure();
      removeDeadCode(function);
      if (!*hasChanged)
        break;
    }
  }
  return success();
}

} // namespace tegula
