#include "compiler/ir/dialect/shapes.h"

#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/ops.h"

#include <llvm/Support/MathExtras.h>
#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

OpFoldResult sizeOperand(OpResult result, int64_t dimension) {
  Operation *op = result.getOwner();
  size_t position = tensorType(result).getDynamicDimIndex(dimension);
  if (auto empty = dyn_cast<tensor::EmptyOp>(op))
    return empty.getDynamicSizes()[position];
  if (auto reshape = dyn_cast<tg::ReshapeOp>(op))
    return reshape.getSizes()[position];
  if (auto exchange = dyn_cast<tg::ExchangeOp>(op))
    return exchange.getSizes()[position];
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return slice.getMixedSizes()[dimension];

  for (Value earlier : op->getResults().take_front(result.getResultNumber()))
    if (auto type = dyn_cast<RankedTensorType>(earlier.getType()))
      position += type.getNumDynamicDims();
  if (auto dispatch = dyn_cast<tg::DispatchOp>(op))
    return dispatch.getSizes()[position];
  if (auto call = dyn_cast<tg::HostCallOp>(op))
    return call.getSizes()[position];
  return nullptr;
}

} // namespace

int64_t elementSizeBytes(Type element) {
  if (auto complex = dyn_cast<ComplexType>(element))
    return 2 * elementSizeBytes(complex.getElementType());
  if (element.isIndex())
    return sizeof(int64_t);
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(llvm::divideCeil(element.getIntOrFloatBitWidth(), 8)));
}

std::optional<int64_t> staticSizeBytes(RankedTensorType type) {
  if (!type.hasStaticShape())
    return std::nullopt;
  if (llvm::is_contained(type.getShape(), 0))
    return 0;

  int64_t bytes = elementSizeBytes(type.getElementType());
  for (int64_t size : type.getShape())
    if (llvm::MulOverflow(bytes, size, bytes))
      return std::nullopt;
  return bytes;
}

Value operandOfSameShape(OpResult result) {
  Operation *op = result.getOwner();
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    return destinationStyle.getTiedOpOperand(result)->get();
  if (isa<tg::ScatterOp, tg::SortOp, tg::ScanOp>(op))
    return op->getOperand(result.getResultNumber());
  return nullptr;
}

Value originOfShape(Value tensor) {
  while (auto result = dyn_cast<OpResult>(tensor)) {
    Value operand = operandOfSameShape(result);
    if (!operand)
      break;
    tensor = operand;
  }
  return tensor;
}

OpFoldResult knownSize(Value tensor, int64_t dimension) {
  if (!tensorType(tensor).isDynamicDim(dimension))
    return Builder(tensor.getContext()).getIndexAttr(tensorType(tensor).getDimSize(dimension));
  auto origin = dyn_cast<OpResult>(originOfShape(tensor));
  return origin ? sizeOperand(origin, dimension) : nullptr;
}

SmallVector<OpFoldResult> sizesOf(OpBuilder &builder, Value tensor) {
  SmallVector<OpFoldResult> sizes;
  for (int64_t dimension = 0; dimension < tensorType(tensor).getRank(); ++dimension) {
    OpFoldResult size = knownSize(tensor, dimension);
    if (!size)
      size = tensor::DimOp::create(builder, tensor.getLoc(), originOfShape(tensor), dimension)
                 .getResult();
    sizes.push_back(size);
  }
  return sizes;
}

SmallVector<Value> dynamicSizesOf(OpBuilder &builder, Value tensor) {
  SmallVector<Value> dynamic;
  for (auto [dimension, size] : llvm::enumerate(sizesOf(builder, tensor)))
    if (tensorType(tensor).isDynamicDim(dimension))
      dynamic.push_back(getValueOrCreateConstantIndexOp(builder, tensor.getLoc(), size));
  return dynamic;
}

} // namespace tegula
