#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/ir/verify/verification.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

bool isFunctionArgument(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && isa<func::FuncOp>(argument.getOwner()->getParentOp());
}

LogicalResult verifyHostOp(Operation *op, const SymbolTable &symbols) {
  if (auto dispatch = dyn_cast<tg::DispatchOp>(op)) {
    auto kernel = symbols.lookup<func::FuncOp>(dispatch.getKernel());
    if (!kernel || !kernelKind(kernel))
      return op->emitOpError("must name a kernel of a known kind");
    return success();
  }

  if (auto dim = dyn_cast<tensor::DimOp>(op); dim && !isFunctionArgument(dim.getSource()))
    return op->emitOpError("in the dispatched form must ask an argument of the function");
  if (isHostOp(op))
    return success();
  return op->emitOpError("is not allowed in the host code of the dispatched form");
}

} // namespace

LogicalResult verifyDispatchedForm(ModuleOp module) {
  for (func::FuncOp kernel : kernelsOf(module))
    if (failed(verifyDispatchedKernel(kernel)))
      return failure();

  SymbolTable symbols(module);
  return verifyHostCode(module, [&](Operation *op) { return verifyHostOp(op, symbols); });
}

} // namespace tegula
