#include "compiler/graph/pad_features.h"

#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula {
namespace {

/// The test of a padding whose filler vanishes when it is multiplied by zero, or null.
scf::IfOp branchOf(Value padded) {
  Value yielded = yieldedFor(padded);
  auto branch = yielded ? yielded.getDefiningOp<scf::IfOp>() : nullptr;
  if (!branch || !isPadding(padded.getDefiningOp()) || branch.getNumResults() != 1 ||
      !branch.thenYield().getOperand(0).getDefiningOp<tensor::ExtractOp>())
    return nullptr;
  Value filler = branch.elseYield().getOperand(0);
  return filler.getType().isInteger() || matchPattern(filler, m_AnyZeroFloat()) ? branch : nullptr;
}

Value isBelow(formula::Builder &builder, unsigned loop, int64_t size) {
  return (formula::Term(builder, linalg::IndexOp::create(builder, loop)) < size).value();
}

Value padFurther(formula::Builder &builder, Value padded, unsigned dimension, int64_t size) {
  SmallVector<OpFoldResult> sizes = sizesOf(builder, padded);
  sizes[dimension] = builder.getIndexAttr(size);
  RankedTensorType type = tightType(sizes, tensorType(padded).getElementType());
  Value destination = makeEmpty(builder, builder.getLoc(), type, sizes);
  auto padding = cast<linalg::GenericOp>(builder.clone(*padded.getDefiningOp()));
  padding.getDpsInitOperand(0)->set(destination);
  padding.getResult(0).setType(type);

  scf::IfOp branch = branchOf(padding.getResult(0));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(branch);
  Value isFeature =
      isBelow(builder, padding.getIndexingMapsArray().back().getDimPosition(dimension),
              tensorType(padded).getDimSize(dimension));
  branch.getConditionMutable().set(
      arith::AndIOp::create(builder, branch.getCondition(), isFeature));
  return padding.getResult(0);
}

Value padWithZeros(formula::Builder &builder, Value weights, unsigned dimension, int64_t size) {
  RankedTensorType type = tensorType(weights);
  SmallVector<int64_t> shape(type.getShape());
  shape[dimension] = size;
  SmallVector<Value> position;
  auto weight = [&](OpBuilder &, Location) {
    scf::YieldOp::create(builder,
                         tensor::ExtractOp::create(builder, weights, position).getResult());
  };
  auto zero = [&](OpBuilder &, Location) {
    Value number = arith::ConstantOp::create(builder, builder.getZeroAttr(type.getElementType()));
    scf::YieldOp::create(builder, number);
  };
  auto body = [&](ValueRange) {
    for (int64_t loop : llvm::seq(type.getRank()))
      position.push_back(linalg::IndexOp::create(builder, loop));
    Value isFeature = isBelow(builder, dimension, type.getDimSize(dimension));
    return scf::IfOp::create(builder, isFeature, weight, zero).getResult(0);
  };
  return makeElementwise(builder, shape, type.getElementType(), {}, {}, body).getResult(0);
}

} // namespace

void padFeatures(linalg::GenericOp convolution, const Contraction &contraction, int64_t steps) {
  OpOperand &image = *contraction.rows.operand;
  OpOperand &filter = *contraction.columns.operand;
  unsigned loop = contraction.depthLoops.back();
  std::optional<unsigned> inImage = dimensionAlong(image, loop);
  std::optional<unsigned> inFilter = dimensionAlong(filter, loop);
  int64_t features = staticExtent(convolution, loop).value_or(1);
  if (features == 1 || features % steps == 0 || !inImage || !inFilter ||
      convolution.getNumDpsInputs() != 2 || !tensorType(filter.get()).hasStaticShape() ||
      !branchOf(image.get()))
    return;

  formula::Builder builder(convolution.getLoc(), OpBuilder(convolution));
  int64_t size = llvm::divideCeilSigned(features, steps) * steps;
  image.set(padFurther(builder, image.get(), *inImage, size));
  filter.set(padWithZeros(builder, filter.get(), *inFilter, size));
}

} // namespace tegula
