#include "compiler/graph/cut_shards_first.h"

#include "compiler/graph/generics.h"
#include "compiler/graph/simplify/sweep.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/sharding.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

using namespace mlir;
using tensor::ExtractSliceOp;

namespace tegula {
namespace {

/// A box in a tensor, which is all of it until it is narrowed.
struct Box {
  Box(Builder &builder, Value tensor)
      : tensor(tensor), sizes(tensorType(tensor).getShape()),
        offsets(sizes.size(), builder.getIndexAttr(0)) {}

  void narrow(unsigned dimension, ExtractSliceOp like, unsigned likeDimension) {
    offsets[dimension] = like.getMixedOffsets()[likeDimension];
    sizes[dimension] = like.getStaticSizes()[likeDimension];
  }

  Value cut(ImplicitLocOpBuilder &builder) const {
    if (tensorType(tensor).getShape() == ArrayRef(sizes))
      return tensor;
    SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
    return ExtractSliceOp::create(builder, tensor, offsets,
                                  getAsIndexOpFoldResult(builder.getContext(), sizes), strides);
  }

  Value tensor;
  SmallVector<int64_t> sizes;
  SmallVector<OpFoldResult> offsets;
};

bool hasStaticShape(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.hasStaticShape();
}

/// Null if the generic is not elementwise.
Value cutInputs(ImplicitLocOpBuilder &builder, linalg::GenericOp generic, ExtractSliceOp slice) {
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  auto isPlain = [](AffineMap map) { return map.isProjectedPermutation(true); };
  if (!maps.pop_back_val().isIdentity() || isReduction(generic) ||
      !generic.getRegionOutputArgs().front().use_empty() ||
      !generic->getDiscardableAttrs().empty() || anyOpIn(generic, llvm::IsaPred<linalg::IndexOp>) ||
      !llvm::all_of(maps, isPlain) || !llvm::all_of(generic.getInputs(), hasStaticShape))
    return nullptr;

  SmallVector<Value> inputs;
  for (auto [input, map] : llvm::zip_equal(generic.getInputs(), maps)) {
    Box box(builder, input);
    for (auto [dimension, index] : llvm::enumerate(map.getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(index))
        box.narrow(dimension, slice, loop.getPosition());
    inputs.push_back(box.cut(builder));
  }
  auto body = [&](ValueRange arguments) { return copyBody(builder, generic, arguments); };
  return makeElementwise(builder, slice.getType().getShape(), slice.getType().getElementType(),
                         inputs, maps, body)
      .getResult(0);
}

/// Null unless each dimension that is cut is one of the source's too.
Value cutSource(ImplicitLocOpBuilder &builder, tg::ReshapeOp op, ExtractSliceOp slice) {
  if (!hasStaticShape(op.getSource()))
    return nullptr;
  Box box(builder, op.getSource());
  ArrayRef<int64_t> from = op.getSource().getType().getShape();
  ArrayRef<int64_t> to = op.getType().getShape();
  SmallVector<int64_t> fromStrides = computeSuffixProduct(from);
  for (auto [dimension, stride] : llvm::enumerate(computeSuffixProduct(to))) {
    if (slice.getStaticSizes()[dimension] == to[dimension])
      continue;
    size_t same = 0;
    while (same < from.size() && (from[same] != to[dimension] || fromStrides[same] != stride))
      ++same;
    if (same == from.size())
      return nullptr;
    box.narrow(same, slice, dimension);
  }
  return tg::ReshapeOp::create(builder, slice.getType(), box.cut(builder), ValueRange());
}

bool isShard(ExtractSliceOp slice, const DenseSet<Value> &constants) {
  auto isConstant = [&](Value offset) { return constants.contains(offset); };
  return !slice.getOffsets().empty() && llvm::all_of(slice.getOffsets(), isConstant) &&
         slice.getSizes().empty() && slice.hasUnitStride() && hasStaticShape(slice.getSource()) &&
         slice.getType().getRank() == slice.getSourceType().getRank() &&
         slice.getType().getNumElements() > 0;
}

/// Keeps one of equal slices, or they would double at each op that two others read.
SmallVector<ExtractSliceOp> distinctShardsOf(Operation *op, const DenseSet<Value> &constants) {
  SmallVector<ExtractSliceOp> distinct;
  for (Operation *user : llvm::to_vector(op->getUsers())) {
    auto slice = dyn_cast<ExtractSliceOp>(user);
    if (!slice || !isShard(slice, constants))
      continue;
    auto *equal = llvm::find_if(distinct, [&](ExtractSliceOp other) {
      return other->getBlock() == slice->getBlock() && other.isSameAs(slice, std::equal_to<>());
    });
    if (equal == distinct.end()) {
      distinct.push_back(slice);
      continue;
    }
    if (slice->isBeforeInBlock(*equal))
      std::swap(slice, *equal);
    slice.replaceAllUsesWith(equal->getResult());
    slice.erase();
  }
  return distinct;
}

} // namespace

LogicalResult cutShardsFirst(ModuleOp module) {
  if (processCountOf(module) == 1)
    return success();

  DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<Operation *> makers;
  module.walk([&](Operation *op) {
    if (isa<linalg::GenericOp, tg::ReshapeOp>(op) && op->getNumResults() == 1 &&
        constants.contains(op->getResult(0)))
      makers.push_back(op);
  });

  for (Operation *maker : llvm::reverse(makers)) {
    for (ExtractSliceOp slice : distinctShardsOf(maker, constants)) {
      ImplicitLocOpBuilder builder(maker->getLoc(), slice);
      auto generic = dyn_cast<linalg::GenericOp>(maker);
      if (Value shard = generic ? cutInputs(builder, generic, slice)
                                : cutSource(builder, cast<tg::ReshapeOp>(maker), slice))
        slice.replaceAllUsesWith(shard);
    }
  }
  removeDeadCode(module);
  return success();
}

} // namespace tegula
