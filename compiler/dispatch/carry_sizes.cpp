// Afterwards `knownSize` knows every size, and the only `tensor.dim` ops are those of arguments.
#include "compiler/dispatch/dispatch.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

size_t countDynamicSizes(TypeRange types) {
  size_t count = 0;
  for (Type type : types)
    if (auto tensor = dyn_cast<RankedTensorType>(type))
      count += tensor.getNumDynamicDims();
  return count;
}

SmallVector<Value> allDynamicSizes(OpBuilder &builder, ValueRange values) {
  SmallVector<Value> sizes;
  for (Value value : values)
    if (countDynamicSizes(value.getType()) > 0)
      llvm::append_range(sizes, dynamicSizesOf(builder, value));
  return sizes;
}

/// Makes the users of each dynamic tensor among `values` see it through a reshape to its `sizes`.
void tieToSizes(OpBuilder &builder, ValueRange values, ValueRange sizes) {
  for (Value value : values) {
    size_t count = countDynamicSizes(value.getType());
    if (count == 0)
      continue;
    ValueRange own = sizes.take_front(count);
    auto tie = tg::ReshapeOp::create(builder, value.getLoc(), value.getType(), value, own);
    SmallPtrSet<Operation *, 4> unchanged{tie};
    for (Value size : own)
      unchanged.insert(size.getDefiningOp());
    value.replaceAllUsesExcept(tie, unchanged);
    sizes = sizes.drop_front(count);
  }
}

void carryThroughBlock(Block &block) {
  OpBuilder builder(block.getTerminator());
  Operation *terminator = block.getTerminator();
  terminator->insertOperands(terminator->getNumOperands(),
                             allDynamicSizes(builder, terminator->getOperands()));

  SmallVector<Value> arguments(block.getArguments());
  SmallVector<Value> sizes;
  for (size_t count = countDynamicSizes(block.getArgumentTypes()); count > 0; --count)
    sizes.push_back(block.addArgument(builder.getIndexType(), terminator->getLoc()));
  builder.setInsertionPointToStart(&block);
  tieToSizes(builder, arguments, sizes);
}

/// In all of scf's ops, values that are appended to each list of values stay in step.
void carryThrough(Operation *op) {
  if (countDynamicSizes(op->getOperandTypes()) + countDynamicSizes(op->getResultTypes()) == 0)
    return;

  OpBuilder builder(op);
  OperationState state(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                       op->getAttrs());
  state.addOperands(allDynamicSizes(builder, op->getOperands()));
  state.types.append(countDynamicSizes(op->getResultTypes()), builder.getIndexType());
  for (Region &region : op->getRegions()) {
    carryThroughBlock(region.front());
    state.addRegion()->takeBody(region);
  }

  Operation *carrying = builder.create(state);
  ValueRange results = carrying->getResults().take_front(op->getNumResults());
  op->replaceAllUsesWith(results);
  tieToSizes(builder, results, carrying->getResults().drop_front(results.size()));
  op->erase();
}

} // namespace

LogicalResult carrySizes(ModuleOp module) {
  for (func::FuncOp function : hostFunctionsOf(module)) {
    auto builder = OpBuilder::atBlockBegin(&function.front());
    tieToSizes(builder, function.getArguments(), allDynamicSizes(builder, function.getArguments()));

    function.walk([](Operation *op) {
      if (isa<scf::IfOp, scf::ForOp, scf::WhileOp>(op))
        carryThrough(op);
    });

    function.walk([&](tensor::DimOp dim) {
      std::optional<int64_t> dimension = dim.getConstantIndex();
      OpFoldResult size = dimension ? knownSize(dim.getSource(), *dimension) : nullptr;
      if (!size)
        return;
      builder.setInsertionPoint(dim);
      dim.replaceAllUsesWith(getValueOrCreateConstantIndexOp(builder, dim.getLoc(), size));
      dim.erase();
    });
  }
  return success();
}

} // namespace tegula
