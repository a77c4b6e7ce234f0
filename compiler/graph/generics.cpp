#include "compiler/graph/generics.h"

#include "compiler/ir/ops.h"
#include "compiler/ir/reductions.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Transforms/RegionUtils.h>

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

Value reshape(ImplicitLocOpBuilder &builder, Value tensor, ArrayRef<int64_t> shape) {
  auto type = cast<RankedTensorType>(tensor.getType()).clone(shape);
  return tg::ReshapeOp::create(builder, type, tensor, ValueRange());
}

Operation *onlyOperation(linalg::GenericOp generic) {
  if (!generic || isReduction(generic) || generic.getNumResults() != 1 ||
      !generic->getDiscardableAttrs().empty() ||
      !generic.getIndexingMapsArray().back().isIdentity() ||
      !generic.getRegionOutputArgs().front().use_empty())
    return nullptr;

  Operation *last = generic.getBody()->getTerminator()->getOperand(0).getDefiningOp();
  auto isConstantOrLast = [&](Operation &op) { return &op == last || isa<arith::ConstantOp>(op); };
  if (!last || last->getBlock() != generic.getBody() ||
      !llvm::all_of(generic.getBody()->without_terminator(), isConstantOrLast))
    return nullptr;
  Type type = last->getResult(0).getType();
  return type.isF32() || type.isF64() ? last : nullptr;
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
