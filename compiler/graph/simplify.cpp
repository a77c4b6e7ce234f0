#include "compiler/graph/graph.h"
#include "compiler/graph/rules.h"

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

} // namespace

LogicalResult simplifyGraph(ModuleOp module) {
  Sweep sweep(module.getContext(), applyRules);
  for (auto function : module.getOps<func::FuncOp>()) {
    removeDeadCode(function);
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
