#include "compiler/ir/dialect/warpgroup_ops.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

#define GET_OP_CLASSES
#include "compiler/ir/dialect/warpgroup_ops.cpp.inc"

using namespace mlir;

namespace tegula {

bool isWarpgroupOp(Operation *op) {
  return isa<
#define GET_OP_LIST
#include "compiler/ir/dialect/warpgroup_ops.cpp.inc"
      >(op);
}

LogicalResult tg::TensorMapOp::verify() {
  auto argument = dyn_cast<BlockArgument>(getBuffer());
  if (!argument || !isa<func::FuncOp>(argument.getOwner()->getParentOp()))
    return emitOpError("must view an argument of its kernel");
  if (getSizes().size() != getBox().size() || getStrideBytes().size() != getBox().size())
    return emitOpError("needs a size, a stride and a box for each dimension");
  return success();
}

LogicalResult tg::WarpgroupMmaOp::verify() {
  constexpr size_t kMostSums = 128;
  if (!getFactorType().isF16() && !getFactorType().isBF16())
    return emitOpError("multiplies only f16 and bf16");
  if (getNumResults() == 0 || getNumResults() % 4 != 0 || getNumResults() > kMostSums ||
      (!getSums().empty() && getSums().size() != getNumResults()))
    return emitOpError("must have 4 sums for each 8 of up to 256 columns");
  if (getLeft().empty() || !llvm::all_equal(getLeft().getTypes()) ||
      getLeft().size() != getRight().size() * (getLeft()[0].getType().isInteger(32) ? 4 : 1))
    return emitOpError("needs a left descriptor, or four registers, for each right descriptor");
  return success();
}

} // namespace tegula
