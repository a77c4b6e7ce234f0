#include "compiler/import/stablehlo/lowering/combiner.h"

#include "compiler/import/stablehlo/lowering/quantization.h"
#include "compiler/import/stablehlo/lowering/translator.h"
#include "compiler/ir/analysis/sums.h"
#include "compiler/ir/dialect/lines.h"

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

Tensors Combiner::start(ArrayRef<Tensor> initial, ArrayRef<Size> shape) const {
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
                          std::optional<int64_t> collisions,
                          function_ref<Destination(const Sizes &)> destinationOf) const {
  targets = finish(targets);
  Tensors results = building::scatter(
      op_.builder, targets, finish(std::move(updates)), parallel, destinationOf,
      [&](ArrayRef<Scalar> old, ArrayRef<Scalar> next) { return apply(old, next); });
  if (collisions && results[0].value != targets[0].value)
    results[0].value.getDefiningOp()->setAttr(kCollisionsAttr,
                                              op_.builder.getI64IntegerAttr(*collisions));
  return results;
}

Tensor Combiner::fold(const Tensor &stack) const {
  // So few are one elementwise op, which fuses into its reader.
  constexpr int64_t kMostWrittenOut = 8;
  GraphBuilder &builder = op_.builder;
  int64_t count = stack.shape.front().constant();
  Tensor total = convert(builder, sliceAt(builder, stack, 0, 0), accumulators_[0]);
  if (count > kMostWrittenOut) {
    Tensor rest = sliceAlong(builder, stack, 0, 1, count - 1);
    return finish(reduce(builder, rest.shape, readInOrder(rest), total, axesFrom(1, rest.rank()),
                         [&](Elements running, Elements next) { return apply(running, next); }))[0];
  }

  for (int64_t piece : llvm::seq<int64_t>(1, count))
    total = map(builder, total.shape,
                {readInOrder(total), readInOrder(sliceAt(builder, stack, 0, piece))},
                [&](Elements both) { return apply(both[0], both[1])[0]; });
  return finish({total})[0];
}

Tensors Combiner::scan(Tensors inputs, int64_t dimension, bool isReversed) const {
  for (auto [input, type] : llvm::zip(inputs, accumulators_))
    input = convert(op_.builder, input, type);
  Tensors totals = building::scan(
      op_.builder, inputs, dimension, isReversed,
      [&](ArrayRef<Scalar> running, ArrayRef<Scalar> next) { return apply(running, next); });
  totals[0].value.getDefiningOp()->setAttr(kMayRegroupAttr, op_.builder.getUnitAttr());
  return totals;
}

} // namespace tegula::stablehlo
