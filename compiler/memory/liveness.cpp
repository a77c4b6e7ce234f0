#include "compiler/memory/liveness.h"

#include "compiler/ir/dialect/ops.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {

TensorLiveness::TensorLiveness(func::FuncOp function) {
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto reshape = dyn_cast<tg::ReshapeOp>(op)) {
      Value root = rootOf(reshape.getSource());
      roots_[reshape] = root;
    }
    if (isa<tg::ReshapeOp, tensor::DimOp>(op))
      return;

    for (Value operand : op->getOperands()) {
      if (!isa<RankedTensorType>(operand.getType()))
        continue;
      Value root = rootOf(operand);
      for (Operation *user = op;; user = user->getParentOp()) {
        lastUsers_[{user->getBlock(), root}] = user;
        if (user->getBlock() == root.getParentBlock())
          break;
      }
    }
  });

  for (auto [key, user] : lastUsers_)
    lastUsed_[user].push_back(key.second);
}

Value TensorLiveness::rootOf(Value tensor) const {
  return roots_.lookup_or(tensor, tensor);
}

Operation *TensorLiveness::lastUserIn(Block *block, Value root) const {
  return lastUsers_.lookup({block, root});
}

ArrayRef<Value> TensorLiveness::lastUsedBy(Operation *op) const {
  auto found = lastUsed_.find(op);
  return found == lastUsed_.end() ? ArrayRef<Value>() : found->second;
}

} // namespace tegula
