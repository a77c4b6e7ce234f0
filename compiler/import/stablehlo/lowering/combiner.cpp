#include "compiler/import/stablehlo/lowering/combiner.h"

#include "compiler/import/stablehlo/lowering/constants.h"
#include "compiler/import/stablehlo/lowering/conversion.h"
#include "compiler/import/stablehlo/lowering/quantization.h"
#include "compiler/import/stablehlo/lowering/translator.h"
#include "compiler/ir/ops.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

bool isPlainSum(Block &block) {
  Operation &first = block.front();
  return first.getName().getStringRef() == "stablehlo.add" && first.getNumResults() == 1 &&
         first.getNextNode() == &block.back() &&
         !isQuantized(elementOf(first.getResult(0).getType())) &&
         llvm::equal(block.back().getOperands(), first.getResults()) &&
         (llvm::equal(first.getOperands(), block.getArguments()) ||
          llvm::equal(first.getOperands(), llvm::reverse(block.getArguments())));
}

} // namespace

Combiner::Combiner(const SourceOp &op, Region *region, size_t count) : op_(op), region_(region) {
  if (!region || !requireBody(op.builder, *region, 2 * count))
    return;
  for (BlockArgument argument : region->getArguments().take_front(count))
    if (requireSupported(op.builder, argument.getType()))
      elements_.push_back(expressedType(elementOf(argument.getType())));

  accumulators_ = elements_;
  if (elements_.size() == 1 && isPlainSum(region->front()))
    accumulators_[0] = widenedType(elements_[0]);
}

Scalars Combiner::apply(ArrayRef<Scalar> running, ArrayRef<Scalar> next) const {
  if (running[0].type != elements_[0])
    return {running[0] + convert(next[0], running[0].type)};
  Scalars arguments(running);
  llvm::append_range(arguments, next);
  return applyRegion(op_, *region_, arguments, elements_);
}

Tensors Combiner::start(ArrayRef<Tensor> initial, ArrayRef<Index> shape) const {
  Tensors tensors;
  for (auto [value, type] : llvm::zip(initial, accumulators_))
    tensors.push_back(map(op_.builder, shape, {}, [&](ArrayRef<Scalar>) {
      return convert(onlyElement(op_.builder, value), type);
    }));
  return tensors;
}

Tensors Combiner::finish(Tensors accumulated) const {
  for (auto [tensor, type] : llvm::zip(accumulated, elements_))
    tensor = convert(op_.builder, tensor, type);
  return accumulated;
}

Tensors Combiner::scatter(Tensors targets, Tensors updates, ArrayRef<int64_t> parallel,
                          function_ref<Destination(const Indices &)> destinationOf) const {
  GraphBuilder &builder = op_.builder;
  targets = finish(targets);
  updates = finish(updates);
  if (isEmpty(targets[0].shape) || isEmpty(updates[0].shape) || builder.hasFailed())
    return targets;

  SmallVector<Value> values = valuesOf(targets);
  auto scatter = tg::ScatterOp::create(builder, TypeRange(ValueRange(values)), values,
                                       valuesOf(updates), parallel);
  Types indexTypes(updates[0].rank(), builder.getIndexType());
  buildScalarBlock(builder, scatter.getPosition(), indexTypes, [&](ArrayRef<Scalar> ofUpdate) {
    Destination destination = destinationOf(llvm::map_to_vector<4>(ofUpdate, toIndex));
    SmallVector<Value> yielded = {destination.exists.value};
    for (Index index : destination.position)
      yielded.push_back(builder.valueOf(index));
    tg::YieldOp::create(builder, yielded);
  });
  buildRegion(scatter.getCombiner(), elements_);

  for (auto [target, result] : llvm::zip(targets, scatter.getResults()))
    target.value = result;
  return targets;
}

Tensors Combiner::scan(Tensors inputs, int64_t dimension, bool isReversed) const {
  for (auto [input, type] : llvm::zip(inputs, accumulators_))
    input = convert(op_.builder, input, type);

  SmallVector<Value> values = valuesOf(inputs);
  auto scan =
      tg::ScanOp::create(op_.builder, TypeRange(ValueRange(values)), values, dimension, isReversed);
  buildRegion(scan.getCombiner(), accumulators_);

  for (auto [input, result] : llvm::zip(inputs, scan.getResults()))
    input.value = result;
  return inputs;
}

void Combiner::buildRegion(Region &region, ArrayRef<Type> types) const {
  Types both(types);
  llvm::append_range(both, types);
  buildScalarBlock(op_.builder, region, both, [&](ArrayRef<Scalar> arguments) {
    Scalars results = apply(arguments.take_front(types.size()), arguments.take_back(types.size()));
    tg::YieldOp::create(op_.builder, valuesOf(results));
  });
}

} // namespace tegula::stablehlo
