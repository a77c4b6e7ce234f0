#include "compiler/ir/index/views.h"

#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"

using namespace mlir;

namespace tegula {

Value yieldedFor(Value tensor) {
  auto generic = tensor ? tensor.getDefiningOp<linalg::GenericOp>() : nullptr;
  if (!generic || generic.getNumReductionLoops() > 0)
    return nullptr;
  return generic.getBody()->getTerminator()->getOperand(cast<OpResult>(tensor).getResultNumber());
}

OpOperand *operandOf(Value element) {
  auto argument = dyn_cast_if_present<BlockArgument>(element);
  auto generic =
      argument ? dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp()) : nullptr;
  return generic ? generic.getMatchingOpOperand(argument) : nullptr;
}

OpOperand *viewedOperand(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (hasIndexMaps(op) && !isa<linalg::GenericOp>(op))
    return &op->getOpOperand(0);
  OpOperand *copied = operandOf(yieldedFor(tensor));
  return copied && isa<RankedTensorType>(copied->get().getType()) ? copied : nullptr;
}

Value originOf(Value tensor) {
  while (OpOperand *viewed = tensor ? viewedOperand(tensor) : nullptr)
    tensor = viewed->get();
  return tensor;
}

Value withoutReshapes(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<tg::ReshapeOp>())
    tensor = reshape.getSource();
  return tensor;
}

} // namespace tegula
