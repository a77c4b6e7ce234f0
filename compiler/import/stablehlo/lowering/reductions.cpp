// Reducing whole dimensions.
#include "compiler/import/stablehlo/lowering/combiner.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/dialect/lines.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Tensors lowerReduce(const SourceOp &op) {
  size_t count = op.resultElements.size();
  if (!op.require(op.operands.size() == 2 * count,
                  "expected an input and an initial value for each result"))
    return {};
  ArrayRef<Tensor> inputs = ArrayRef(op.operands).take_front(count);
  ArrayRef<Tensor> initial = ArrayRef(op.operands).take_back(count);
  for (const Tensor &value : initial)
    op.requireRank(value, 0, "an initial value");

  Shape shape = op.commonShape(inputs);
  int64_t rank = std::ssize(shape);
  Dimensions kept = dimensionsBelow(rank, op.attributes.dimensions("dimensions", rank));
  Combiner combiner(op, op.computation(), count);
  if (op.builder.hasFailed())
    return {};

  Tensors totals = reduce(op.builder, shape, llvm::map_to_vector(inputs, readInOrder),
                          combiner.start(initial, pick(shape, kept)), kept,
                          [&](ArrayRef<Scalar> running, ArrayRef<Scalar> next) {
                            return combiner.apply(running, next);
                          });
  auto generic = totals[0].value.getDefiningOp<linalg::GenericOp>();
  if (generic && generic.getNumReductionLoops() > 0 && !matchReducer(generic))
    generic->setAttr(kMayRegroupAttr, op.builder.getUnitAttr());
  return combiner.finish(totals);
}

} // namespace

void addReductionRules(RuleTable &table) {
  table.add(Rule{"stablehlo.reduce", lowerReduce, atLeast(2), Computes, atLeast(1), 1});
}

} // namespace tegula::stablehlo
