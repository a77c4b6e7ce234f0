#include "compiler/graph/quantized/shared.h"

#include "compiler/graph/quantized/copied_views.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula::quantized {
namespace {

using Sizes = SmallVector<OpFoldResult>;

bool changesAlong(Value shared, unsigned dimension) {
  return tensorType(shared).getDimSize(dimension) != 1;
}

/// Reads `shared` for each position in a tensor of these `sizes`.
AffineMap repeatingMap(Value shared, const Sizes &sizes) {
  MLIRContext *context = shared.getContext();
  SmallVector<AffineExpr> position;
  for (auto [dimension, size] : llvm::enumerate(sizes))
    position.push_back(changesAlong(shared, dimension) || isConstantIntValue(size, 1)
                           ? getAffineDimExpr(dimension, context)
                           : getAffineConstantExpr(0, context));
  return AffineMap::get(position.size(), 0, position, context);
}

SmallVector<AffineMap> repeatingMaps(ArrayRef<Value> tensors, const Sizes &sizes) {
  return llvm::map_to_vector(tensors, [&](Value tensor) { return repeatingMap(tensor, sizes); });
}

Sizes commonSizes(Builder &builder, ArrayRef<Value> tensors) {
  Sizes common(tensorType(tensors.front()).getRank(), builder.getIndexAttr(1));
  for (Value tensor : llvm::reverse(tensors))
    for (auto [dimension, size] : llvm::enumerate(sizesOf(builder, tensor)))
      if (changesAlong(tensor, dimension))
        common[dimension] = size;
  return common;
}

SmallVector<Term> termsOf(Builder &builder, ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) { return Term(builder, value); });
}

Value reshapeTo(Builder &builder, Value tensor, const Sizes &sizes) {
  return tegula::reshapeTo(builder, tensor, tightType(sizes, tensorType(tensor).getElementType()),
                           sizes);
}

/// A run of dimensions that a reshape mixes is shared whole or not at all.
Value shareThroughReshape(Builder &builder, Value shared, Operation *reshape) {
  Sizes from = sizesOf(builder, reshape->getOperand(0));
  Sizes to = sizesOf(builder, reshape->getResult(0));
  for (const ReshapedRun &run : reshapedRuns(from, to)) {
    if (llvm::any_of(run.from, [&](unsigned dimension) { return changesAlong(shared, dimension); }))
      continue;
    for (unsigned dimension : run.from)
      from[dimension] = builder.getIndexAttr(1);
    for (unsigned dimension : run.to)
      to[dimension] = builder.getIndexAttr(1);
  }
  linalg::GenericOp spread =
      makeElementwise(builder, from, tensorType(shared).getElementType(), shared,
                      {repeatingMap(shared, from)}, [](ValueRange x) { return x.front(); });
  return reshapeTo(builder, spread.getResult(0), to);
}

Value shareThroughSlice(Builder &builder, Value shared, tensor::ExtractSliceOp slice) {
  Sizes offsets = slice.getMixedOffsets();
  Sizes sizes = slice.getMixedSizes();
  Sizes strides = slice.getMixedStrides();
  for (unsigned dimension : llvm::seq<unsigned>(sizes.size())) {
    if (changesAlong(shared, dimension))
      continue;
    offsets[dimension] = builder.getIndexAttr(0);
    sizes[dimension] = strides[dimension] = builder.getIndexAttr(1);
  }
  return tensor::ExtractSliceOp::create(builder, shared, offsets, sizes, strides);
}

} // namespace

Value sharedByAll(Builder &builder, TypedAttr number, int64_t rank) {
  auto type = RankedTensorType::get(SmallVector<int64_t>(rank, 1), number.getType());
  return arith::ConstantOp::create(builder, DenseElementsAttr::get(type, Attribute(number)));
}

TypedAttr numberIn(Value tensor) {
  return dyn_cast_if_present<TypedAttr>(
      dyn_cast_if_present<Attribute>(uniformElement(originOf(tensor))));
}

Value combine(Builder &builder, ArrayRef<Value> tensors, Type element,
              function_ref<Term(Terms)> body) {
  auto scalarBody = [&](ValueRange x) { return body(termsOf(builder, x.drop_back())).value(); };
  Sizes sizes = commonSizes(builder, tensors);
  return makeElementwise(builder, sizes, element, tensors, repeatingMaps(tensors, sizes),
                         scalarBody)
      .getResult(0);
}

SmallVector<Value> reduceShared(Builder &builder, ArrayRef<Value> tensors,
                                ArrayRef<unsigned> dimensions, ArrayRef<TypedAttr> starts,
                                function_ref<SmallVector<Term>(Terms)> step) {
  Sizes sizes = commonSizes(builder, tensors);
  SmallVector<AffineMap> maps = repeatingMaps(tensors, sizes);
  Sizes keptSizes;
  SmallVector<AffineExpr> kept;
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  for (auto [dimension, size] : llvm::enumerate(sizes)) {
    if (llvm::is_contained(dimensions, dimension) && !isConstantIntValue(size, 1)) {
      iterators[dimension] = utils::IteratorType::reduction;
      size = builder.getIndexAttr(1);
    } else {
      kept.push_back(builder.getAffineDimExpr(dimension));
      keptSizes.push_back(size);
    }
  }

  SmallVector<Value> totals;
  for (TypedAttr start : starts) {
    totals.push_back(makeUniform(builder, builder.getLoc(), tightType(keptSizes, start.getType()),
                                 keptSizes, start));
    maps.push_back(AffineMap::get(sizes.size(), 0, kept, builder.getContext()));
  }
  auto body = [&](OpBuilder &, Location, ValueRange x) {
    linalg::YieldOp::create(
        builder, llvm::map_to_vector(step(termsOf(builder, x)), std::mem_fn(&Term::value)));
  };
  auto reduction = linalg::GenericOp::create(builder, ValueRange(totals).getTypes(), tensors,
                                             totals, maps, iterators, body);
  return llvm::map_to_vector(reduction.getResults(),
                             [&](Value total) { return reshapeTo(builder, total, sizes); });
}

Value shareThrough(Builder &builder, Value shared, AffineMap map) {
  if (TypedAttr number = numberIn(shared))
    return sharedByAll(builder, number, map.getNumDims());

  Sizes sizes(map.getNumDims(), builder.getIndexAttr(1));
  SmallVector<AffineExpr> position(map.getResults());
  for (auto [dimension, index, size] : llvm::enumerate(position, sizesOf(builder, shared))) {
    auto loop = dyn_cast<AffineDimExpr>(index);
    if (!changesAlong(shared, dimension))
      index = builder.getAffineConstantExpr(0);
    else if (loop)
      sizes[loop.getPosition()] = size;
    else if (!isa<AffineConstantExpr>(index))
      return nullptr;
  }
  return makeElementwise(builder, sizes, tensorType(shared).getElementType(), shared,
                         {AffineMap::get(sizes.size(), 0, position, builder.getContext())},
                         [](ValueRange x) { return x.front(); })
      .getResult(0);
}

Value shareThrough(Builder &builder, Value shared, OpOperand &operand) {
  Operation *view = operand.getOwner();
  if (isa<linalg::GenericOp>(view))
    return shareThrough(builder, shared, mapFromResult(operand));
  if (TypedAttr number = numberIn(shared))
    return sharedByAll(builder, number, tensorType(view->getResult(0)).getRank());
  auto slice = dyn_cast<tensor::ExtractSliceOp>(view);
  return slice ? shareThroughSlice(builder, shared, slice)
               : shareThroughReshape(builder, shared, view);
}

} // namespace tegula::quantized
