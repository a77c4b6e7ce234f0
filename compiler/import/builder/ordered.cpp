#include "compiler/import/builder/ordered.h"

#include "compiler/import/builder/conversion.h"
#include "compiler/ir/dialect/ops.h"

using namespace mlir;

namespace tegula::building {
namespace {

void buildCombiner(GraphBuilder &builder, Region &region, ArrayRef<Tensor> tensors,
                   Combine combine) {
  SmallVector<Type> both;
  for (const Tensor &tensor : llvm::concat<const Tensor>(tensors, tensors))
    both.push_back(tensor.element);
  buildScalarBlock(builder, region, both, [&](ArrayRef<Scalar> arguments) {
    Scalars results =
        combine(arguments.take_front(tensors.size()), arguments.take_back(tensors.size()));
    tg::YieldOp::create(builder, valuesOf(results));
  });
}

Tensors asResultsOf(Operation *op, Tensors tensors) {
  for (auto [tensor, result] : llvm::zip(tensors, op->getResults()))
    tensor.value = result;
  return tensors;
}

} // namespace

Tensors scatter(GraphBuilder &builder, Tensors targets, ArrayRef<Tensor> updates,
                ArrayRef<int64_t> parallel, function_ref<Destination(const Sizes &)> destinationOf,
                Combine combine) {
  if (isEmpty(targets[0].shape) || isEmpty(updates[0].shape) || builder.hasFailed())
    return targets;

  SmallVector<Value> values = valuesOf(targets);
  auto op = tg::ScatterOp::create(builder, TypeRange(ValueRange(values)), values, valuesOf(updates),
                                  parallel);
  SmallVector<Type> indexTypes(updates[0].rank(), builder.getIndexType());
  buildScalarBlock(builder, op.getPosition(), indexTypes, [&](ArrayRef<Scalar> ofUpdate) {
    Destination destination = destinationOf(llvm::map_to_vector<4>(ofUpdate, toIndex));
    SmallVector<Value> yielded = {destination.exists.value};
    for (Size index : destination.position)
      yielded.push_back(builder.valueOf(index));
    tg::YieldOp::create(builder, yielded);
  });
  buildCombiner(builder, op.getCombiner(), targets, combine);
  return asResultsOf(op, targets);
}

Tensors scan(GraphBuilder &builder, Tensors inputs, int64_t dimension, bool isReversed,
             Combine combine) {
  SmallVector<Value> values = valuesOf(inputs);
  auto op =
      tg::ScanOp::create(builder, TypeRange(ValueRange(values)), values, dimension, isReversed);
  buildCombiner(builder, op.getCombiner(), inputs, combine);
  return asResultsOf(op, std::move(inputs));
}

Tensors sort(GraphBuilder &builder, Tensors tensors, int64_t dimension,
             function_ref<Scalar(ArrayRef<Scalar>)> goesFirst) {
  if (builder.hasFailed() || isEmpty(tensors[0].shape))
    return tensors;

  SmallVector<Type> pairs;
  for (const Tensor &tensor : tensors)
    pairs.append(2, tensor.element);
  SmallVector<Value> values = valuesOf(tensors);
  auto op = tg::SortOp::create(builder, TypeRange(ValueRange(values)), values, dimension);
  buildScalarBlock(builder, op.getComparator(), pairs, [&](ArrayRef<Scalar> elements) {
    tg::YieldOp::create(builder, goesFirst(elements).value);
  });
  return asResultsOf(op, tensors);
}

} // namespace tegula::building
