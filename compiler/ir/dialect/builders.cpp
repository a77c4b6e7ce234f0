#include "compiler/ir/dialect/builders.h"

#include "compiler/ir/dialect/ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {

linalg::GenericOp makeElementwise(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape,
                                  Type element, ValueRange inputs, SmallVector<AffineMap> inputMaps,
                                  ScalarBody body) {
  return makeElementwise(builder, getAsIndexOpFoldResult(builder.getContext(), shape), element,
                         inputs, std::move(inputMaps), body);
}

linalg::GenericOp makeElementwise(ImplicitLocOpBuilder &builder, ArrayRef<OpFoldResult> sizes,
                                  Type element, ValueRange inputs, SmallVector<AffineMap> inputMaps,
                                  ScalarBody body) {
  Value result = tensor::EmptyOp::create(builder, sizes, element);
  inputMaps.push_back(builder.getMultiDimIdentityMap(sizes.size()));
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  return linalg::GenericOp::create(builder, result.getType(), inputs, result, inputMaps, iterators,
                                   [&](OpBuilder &, Location, ValueRange arguments) {
                                     linalg::YieldOp::create(builder, body(arguments));
                                   });
}

linalg::GenericOp makeReduction(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape,
                                Type element, ValueRange inputs, SmallVector<AffineMap> inputMaps,
                                ScalarBody step) {
  auto type = RankedTensorType::get(shape, element);
  Value zeros = arith::ConstantOp::create(builder, builder.getZeroAttr(type));
  unsigned loops = inputMaps.front().getNumDims();
  inputMaps.push_back(builder.getMultiDimIdentityMap(loops).getSliceMap(0, shape.size()));
  SmallVector<utils::IteratorType> iterators(shape.size(), utils::IteratorType::parallel);
  iterators.resize(loops, utils::IteratorType::reduction);

  auto body = [&](OpBuilder &, Location, ValueRange arguments) {
    linalg::YieldOp::create(builder, step(arguments));
  };
  return linalg::GenericOp::create(builder, type, inputs, zeros, inputMaps, iterators, body);
}

Value makeSum(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape, Type element,
              ValueRange inputs, SmallVector<AffineMap> inputMaps, ScalarBody term) {
  auto step = [&](ValueRange arguments) {
    return arith::AddFOp::create(builder, arguments.back(), term(arguments.drop_back()));
  };
  return makeReduction(builder, shape, element, inputs, std::move(inputMaps), step).getResult(0);
}

Value reshape(ImplicitLocOpBuilder &builder, Value tensor, ArrayRef<int64_t> shape) {
  auto type = cast<RankedTensorType>(tensor.getType()).clone(shape);
  return tg::ReshapeOp::create(builder, type, tensor, ValueRange());
}

} // namespace tegula
