// Loops and branches on tensors. The host reads the one element that decides them.
#include "compiler/import/builder/loops.h"
#include "compiler/import/stablehlo/lowering/translator.h"

#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// The ranked type for each of the op's results, which every path through it must give.
SmallVector<Type> joinedTypes(const SourceOp &op) {
  SmallVector<Type> types;
  for (Type type : op.source->getResultTypes()) {
    op.require(isa<RankedTensorType>(type), "every result must have a rank");
    types.push_back(signlessType(type));
  }
  return types;
}

SmallVector<Value> asResults(const SourceOp &op, ArrayRef<Tensor> tensors) {
  op.require(tensors.size() == op.resultElements.size(),
             "expected " + Twine(op.resultElements.size()) + " values, got " +
                 Twine(tensors.size()));
  SmallVector<Value> values;
  for (auto [tensor, result] : llvm::zip(tensors, op.source->getResults()))
    values.push_back(op.translator.conformExactly(tensor, result.getType(),
                                                  "value " + Twine(result.getResultNumber())));
  return values;
}

Tensors asTensors(const SourceOp &op, ValueRange values) {
  Tensors tensors;
  for (auto [value, element] : llvm::zip(values, op.resultElements))
    tensors.push_back(tensorOf(op.builder, value, element));
  return tensors;
}

void fillRegion(const SourceOp &op, Region &region, TypeRange types,
                function_ref<void(ValueRange)> fill) {
  Block &block = region.emplaceBlock();
  for (Type type : types)
    block.addArgument(type, op.builder.getLoc());
  op.builder.inBlock(block, [&] { fill(block.getArguments()); });
}

Scalar readSelector(const SourceOp &op, const Tensor &tensor, Kinds kind) {
  if (op.requireRank(tensor, 0, "a condition") && op.requireKind(tensor, kind, "a condition"))
    return extract(op.builder, tensor);
  return op.builder.boolean(false);
}

Tensors lowerWhile(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  SmallVector<Type> types = joinedTypes(op);
  SmallVector<Value> initial = asResults(op, op.operands);
  if (builder.hasFailed())
    return {};

  auto loop = scf::WhileOp::create(builder, TypeRange(types), ValueRange(initial));
  fillRegion(op, loop.getBefore(), types, [&](ValueRange carried) {
    Tensors again = op.translator.inlineRegion(*op.computation(0), asTensors(op, carried));
    if (op.require(again.size() == 1, "the condition must return one value"))
      scf::ConditionOp::create(builder, readSelector(op, again[0], kBoolean).value, carried);
  });
  fillRegion(op, loop.getAfter(), types, [&](ValueRange carried) {
    Tensors next = op.translator.inlineRegion(*op.computation(1), asTensors(op, carried));
    scf::YieldOp::create(builder, asResults(op, next));
  });
  return asTensors(op, loop.getResults());
}

/// Chooses among the regions from `first` up to `end` by bisection, so that a thousand cases do not
/// nest a thousand deep. `isBelow` tells whether the chosen region comes before a given one.
Tensors chooseRegion(const SourceOp &op, unsigned first, unsigned end,
                     function_ref<Scalar(unsigned)> isBelow) {
  if (op.builder.hasFailed())
    return {};
  if (end - first == 1) {
    auto values = asResults(op, op.translator.inlineRegion(*op.computation(first), {}));
    return op.builder.hasFailed() ? Tensors() : asTensors(op, values);
  }

  unsigned middle = (first + end) / 2;
  return chooseBetween(
      op.builder, isBelow(middle), [&] { return chooseRegion(op, first, middle, isBelow); },
      [&] { return chooseRegion(op, middle, end, isBelow); });
}

Tensors lowerIf(const SourceOp &op) {
  Scalar condition = readSelector(op, op.operands[0], kBoolean);
  return chooseRegion(op, 0, 2, [&](unsigned) { return condition; });
}

/// An index out of range, a negative one too, chooses the last region.
Tensors lowerCase(const SourceOp &op) {
  Size index = toIndex(readSelector(op, op.operands[0], kInteger));
  return chooseRegion(op, 0, op.source->getNumRegions(),
                      [&](unsigned end) { return op.builder.isWithin(index, end); });
}

/// The body takes a slice of each input and the carried values. It returns a slice of each output,
/// then the new carried values. `state` has the outputs, then the carried values.
Tensors scanStep(const SourceOp &op, ArrayRef<Tensor> inputs, const Tensors &state, size_t outputs,
                 int64_t axis, Size step) {
  GraphBuilder &builder = op.builder;
  Tensors arguments;
  for (const Tensor &input : inputs)
    arguments.push_back(sliceAt(builder, input, axis, step));
  llvm::append_range(arguments, ArrayRef(state).drop_front(outputs));

  Tensors next = op.translator.inlineRegion(*op.computation(), arguments);
  for (auto [output, part] : llvm::zip(ArrayRef(state).take_front(outputs), next)) {
    builder.unify(part.shape, pick(output.shape, dimensionsBelow(output.rank(), axis)),
                  "an output and its slice");
    if (op.requireSameElement(output, part))
      part = updateSlice(builder, output, reshape(builder, part, withSize(output.shape, axis, 1)),
                         withSize(Sizes(output.rank(), 0), axis, step));
  }
  return next;
}

Tensors lowerScan(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  auto segments = dyn_cast_if_present<DenseI32ArrayAttr>(op.attributes.get("operandSegmentSizes"));
  size_t carries = segments && segments.size() == 2 ? segments[1] : ~size_t{0};
  if (!op.require(carries <= std::min(op.operands.size(), op.resultElements.size()),
                  "expected a result for each initial value"))
    return {};
  ArrayRef<Tensor> inputs = ArrayRef(op.operands).drop_back(carries);
  size_t outputs = op.resultElements.size() - carries;
  int64_t axis = op.attributes.integer("dimension");

  Tensors initial;
  for (unsigned output = 0; output < outputs; ++output)
    initial.push_back(undefined(builder, op.declaredShape(output), op.resultElements[output]));
  std::optional<Size> length;
  if (op.attributes.get("scan_dim_size"))
    length = op.attributes.integer("scan_dim_size");
  for (const Tensor &tensor : llvm::concat<const Tensor>(inputs, ArrayRef(initial)))
    if (requireDimensions(builder, axis, tensor.rank(), "'dimension'"))
      length = builder.unify(length.value_or(tensor.shape[axis]), tensor.shape[axis], "lengths");
  llvm::append_range(initial, ArrayRef(op.operands).take_back(carries));
  SmallVector<Value> values = asResults(op, initial);
  if (!op.require(length.has_value(), "nothing gives the scan a length"))
    return {};

  auto loop = scf::ForOp::create(builder, builder.valueOf(0), builder.valueOf(length.value_or(0)),
                                 builder.valueOf(1), values, [](auto &&...) {});
  builder.inBlock(*loop.getBody(), [&] {
    Size step(builder, loop.getInductionVar());
    step = op.attributes.flag("is_reverse") ? length.value_or(0) - 1 - step : step;
    Tensors state = asTensors(op, loop.getRegionIterArgs());
    scf::YieldOp::create(builder, asResults(op, scanStep(op, inputs, state, outputs, axis, step)));
  });
  return asTensors(op, loop.getResults());
}

Tensors lowerBarrier(const SourceOp &op) {
  return op.operands;
}

} // namespace

void addControlFlowRules(RuleTable &table) {
  table.add({
      {"stablehlo.while", lowerWhile, atLeast(0), Keeps, atLeast(0), 2},
      {"stablehlo.if", lowerIf, 1, Keeps, atLeast(0), 2},
      {"stablehlo.case", lowerCase, 1, Keeps, atLeast(0), atLeast(1)},
      {"chlo.scan", lowerScan, atLeast(0), Keeps, atLeast(0), 1},
      {"stablehlo.optimization_barrier", lowerBarrier, atLeast(0), Keeps, atLeast(0)},
  });
}

} // namespace tegula::stablehlo
