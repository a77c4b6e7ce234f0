#include "compiler/graph/generics.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace tegula {

linalg::GenericOp makeElementwise(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape,
                                  Type element, ValueRange inputs, SmallVector<AffineMap> inputMaps,
                                  ScalarBody body) {
  Value result = tensor::EmptyOp::create(builder, shape, element);
  inputMaps.push_back(builder.getMultiDimIdentityMap(shape.size()));
  SmallVector<utils::IteratorType> iterators(shape.size(), utils::IteratorType::parallel);
  return linalg::GenericOp::create(builder, result.getType(), inputs, result, inputMaps, iterators,
                                   [&](OpBuilder &, Location, ValueRange arguments) {
                                     linalg::YieldOp::create(builder, body(arguments));
                                   });
}

Value makeSum(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape, Type element,
              ValueRange inputs, SmallVector<AffineMap> inputMaps, ScalarBody term) {
  auto type = RankedTensorType::get(shape, element);
  Value zeros = arith::ConstantOp::create(builder, builder.getZeroAttr(type));
  unsigned loops = inputMaps.front().getNumDims();
  inputMaps.push_back(builder.getMultiDimIdentityMap(loops).getMajorSubMap(shape.size()));
  SmallVector<utils::IteratorType> iterators(shape.size(), utils::IteratorType::parallel);
  iterators.resize(loops, utils::IteratorType::reduction);

  auto body = [&](OpBuilder &, Location, ValueRange arguments) {
    Value sum = arith::AddFOp::create(builder, arguments.back(), term(arguments.drop_back()));
    linalg::YieldOp::create(builder, sum);
  };
  return linalg::GenericOp::create(builder, type, inputs, zeros, inputMaps, iterators, body)
      .getResult(0);
}

llvm::DenseSet<Value> findConstantTensors(ModuleOp module) {
  llvm::DenseSet<Value> constants;
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<ModuleOp, FunctionOpInterface>(op) || isa<scf::SCFDialect>(op->getDialect()))
      return WalkResult::advance();

    auto isConstant = [&](Value input) { return constants.contains(input); };
    llvm::SetVector<Value> captured;
    getUsedValuesDefinedAbove(op->getRegions(), captured);
    if (isMemoryEffectFree(op) && llvm::all_of(op->getOperands(), isConstant) &&
        llvm::all_of(captured, isConstant))
      constants.insert_range(op->getResults());
    return WalkResult::skip();
  });
  return constants;
}

} // namespace tegula
