#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/ir/verify/verification.h"

using namespace mlir;

namespace tegula {

LogicalResult verifyGraphForm(ModuleOp module) {
  if (SmallVector<func::FuncOp> kernels = kernelsOf(module); !kernels.empty())
    return kernels.front().emitOpError("is a kernel, and the graph form has none");

  return verifyHostCode(module, [](Operation *op) -> LogicalResult {
    if (isTensorArithmetic(op))
      return verifyTensorArithmetic(op);
    if (isHostOp(op))
      return success();
    return op->emitOpError("is not allowed in the host code of the graph form");
  });
}

} // namespace tegula
