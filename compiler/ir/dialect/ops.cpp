#include "compiler/ir/dialect/ops.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/TypeUtilities.h>

#define GET_OP_CLASSES
#include "compiler/ir/dialect/ops.cpp.inc"

using namespace mlir;

namespace tegula::tg {
namespace {

SmallVector<Type> elementTypes(ValueRange tensors) {
  return llvm::map_to_vector(tensors, [](Value tensor) { return getElementTypeOrSelf(tensor); });
}

int64_t rankOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getRank();
}

LogicalResult verifySignature(Region &region, StringRef name, TypeRange takes, TypeRange yields) {
  Block &block = region.front();
  auto yield = block.empty() ? nullptr : dyn_cast<YieldOp>(block.back());
  if (yield && TypeRange(block.getArgumentTypes()) == takes &&
      TypeRange(yield.getValues().getTypes()) == yields)
    return success();
  return region.getParentOp()->emitOpError()
         << "needs a " << name << " of type "
         << FunctionType::get(region.getContext(), takes, yields);
}

LogicalResult verifyResultsMirror(Operation *op, ValueRange tensors) {
  if (tensors.empty() || failed(verifyCompatibleShapes(tensors.getTypes())))
    return op->emitOpError("needs one or more tensors of one shape");
  if (!llvm::equal(tensors.getTypes(), op->getResultTypes()))
    return op->emitOpError("must give results of the types of its operands");
  return success();
}

LogicalResult verifyDimension(Operation *op, Value tensor, int64_t dimension) {
  if (dimension < 0 || dimension >= rankOf(tensor))
    return op->emitOpError() << "names dimension " << dimension << " of " << tensor.getType();
  return success();
}

} // namespace

LogicalResult ReshapeOp::verify() {
  RankedTensorType from = getSource().getType();
  RankedTensorType to = getType();
  if (getSizes().size() != to.getNumDynamicDims())
    return emitOpError("needs one size for each dynamic dimension of its result");
  if (from.hasStaticShape() && to.hasStaticShape() && from.getNumElements() != to.getNumElements())
    return emitOpError("changes the number of elements");
  return success();
}

LogicalResult ScatterOp::verifyRegions() {
  if (failed(verifyResultsMirror(*this, getTargets())))
    return failure();
  for (int64_t dimension : getParallelDimensions())
    if (failed(verifyDimension(*this, getUpdates().front(), dimension)))
      return failure();

  Builder builder(getContext());
  SmallVector<Type> updateIndex(rankOf(getUpdates().front()), builder.getIndexType());
  SmallVector<Type> position{builder.getI1Type()};
  position.append(rankOf(getTargets().front()), builder.getIndexType());
  if (failed(verifySignature(getPosition(), "position", updateIndex, position)))
    return failure();

  SmallVector<Type> combined = elementTypes(getTargets());
  llvm::append_range(combined, elementTypes(getUpdates()));
  return verifySignature(getCombiner(), "combiner", combined, elementTypes(getTargets()));
}

LogicalResult SortOp::verifyRegions() {
  if (failed(verifyResultsMirror(*this, getInputs())) ||
      failed(verifyDimension(*this, getInputs().front(), getDimensionAttr().getInt())))
    return failure();

  SmallVector<Type> pairs;
  for (Type type : elementTypes(getInputs()))
    pairs.append(2, type);
  return verifySignature(getComparator(), "comparator", pairs, {IntegerType::get(getContext(), 1)});
}

LogicalResult ScanOp::verifyRegions() {
  if (failed(verifyResultsMirror(*this, getInputs())) ||
      failed(verifyDimension(*this, getInputs().front(), getDimensionAttr().getInt())))
    return failure();

  SmallVector<Type> elements = elementTypes(getInputs());
  SmallVector<Type> combined = elements;
  combined.append(elements);
  return verifySignature(getCombiner(), "combiner", combined, elements);
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getKernelAttr());
  if (!kernel)
    return emitOpError() << "names no kernel: " << getKernelAttr();
  if (!llvm::equal(kernel.getArgumentTypes(), getArguments().getTypes()) ||
      !llvm::equal(kernel.getResultTypes(), getResultTypes()))
    return emitOpError() << "does not match its kernel's type " << kernel.getFunctionType();

  size_t dynamicSizes = 0;
  for (Type type : getResultTypes())
    dynamicSizes += cast<RankedTensorType>(type).getNumDynamicDims();
  if (getSizes().size() != dynamicSizes)
    return emitOpError("needs one size for each dynamic dimension of its results");
  return success();
}

} // namespace tegula::tg
