#include "compiler/memory/bufferize.h"

#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/memory/block_planner.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

LogicalResult checkSizeExists(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (type && !staticFactorOf(type))
    return badInput(value.getLoc()) << "expected a tensor of under 2^63 bytes, got " << type;
  return success();
}

bool hasKnownSizes(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  auto argument = dyn_cast<BlockArgument>(value);
  if (!type || (argument && isa<func::FuncOp>(argument.getOwner()->getParentOp())))
    return true;
  return llvm::all_of(llvm::seq(type.getRank()),
                      [&](int64_t dimension) { return !knownSize(value, dimension).isNull(); });
}

/// Everything that could make planning fail, so that the planner itself cannot.
LogicalResult checkPlannable(Operation *op) {
  for (Value result : op->getResults())
    if (failed(checkSizeExists(result)))
      return failure();

  if (!isa<tg::ReshapeOp, tg::DispatchOp>(op) && !llvm::all_of(op->getOperands(), hasKnownSizes))
    return op->emitOpError("uses a tensor whose sizes are not known");
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    int64_t dimension = dim.getConstantIndex().value_or(-1);
    if (dimension < 0 || dimension >= cast<ShapedType>(dim.getSource().getType()).getRank())
      return badInput(op->getLoc()) << "expected a constant dimension within the tensor's rank";
  }
  if (auto extract = dyn_cast<tensor::ExtractOp>(op))
    if (isa<ComplexType>(extract.getType()) || elementSizeBytes(extract.getType()) > 8)
      return badInput(op->getLoc()) << "host code cannot hold a scalar of " << extract.getType();
  return success();
}

/// The types of the tensors stay behind in attributes.
void retypeSignature(func::FuncOp function) {
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (!function.getArgAttr(index, kCallerTypeAttr))
      function.setArgAttr(index, kCallerTypeAttr, TypeAttr::get(type));
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    if (!function.getResultAttr(index, kCallerTypeAttr))
      function.setResultAttr(index, kCallerTypeAttr, TypeAttr::get(type));

  Type buffer = tg::BufferType::get(function.getContext());
  function.setType(FunctionType::get(function.getContext(),
                                     SmallVector<Type>(function.getNumArguments(), buffer),
                                     SmallVector<Type>(function.getNumResults(), buffer)));
}

/// Drops what the planner made in case of need, such as the buffer of a splat.
void eraseUnused(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.getBody().walk([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : llvm::reverse(ops))
    if (op->getNumRegions() == 0 && isOpTriviallyDead(op))
      op->erase();
}

} // namespace

LogicalResult bufferize(func::FuncOp function, const SymbolTable &symbols) {
  for (Value argument : function.getArguments())
    if (failed(checkSizeExists(argument)))
      return failure();
  if (function.getBody()
          .walk([](Operation *op) { return WalkResult(checkPlannable(op)); })
          .wasInterrupted())
    return failure();

  bypassUnchangedCarries(function);
  delayUpdates(function, symbols);
  FunctionPlan plan(function, symbols);

  retypeSignature(function);
  Block &from = function.front();
  Block &to = function.getBody().emplaceBlock();
  for (auto [argument, type] : llvm::zip(from.getArguments(), function.getArgumentTypes()))
    to.addArgument(type, argument.getLoc());
  BlockPlanner(plan, from, to).planFunction();

  from.erase();
  eraseUnused(function);
  return success();
}

} // namespace tegula
