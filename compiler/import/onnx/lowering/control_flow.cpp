// If, Loop and Scan, whose bodies are subgraphs.
#include "compiler/import/builder/loops.h"
#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

Data lowerIf(Node &node) {
  node.get("then_branch");
  node.get("else_branch");
  Tensor condition = node.scalar(0);
  if (node.hasFailed())
    return {};
  return chooseData(node.builder, truthOf(node.builder, condition), [&](bool side) {
    return node.callOnData(side ? "then_branch" : "else_branch", {});
  });
}

/// For a body that fails whenever it runs. Only its declarations then tell what it would stack.
Data withoutTurns(Node &node, Data state, Scalar isSkipped, const FailedCheck &failure) {
  GraphBuilder &builder = node.builder;
  builder.checkAvoided(isSkipped, failure);
  while (state.size() <= node.outputCount() && !node.hasFailed()) {
    RankedTensorType type = node.declaredOutput("body", state.size());
    builder.checkAvoided(builder.boolean(type != nullptr), failure);
    if (!type)
      return {};
    Shape shape = {0};
    for (int64_t size : type.getShape())
      shape.push_back(ShapedType::isDynamic(size) ? 0 : size);
    state.push_back({undefined(builder, shape, type.getElementType())});
  }
  return state;
}

/// The body's condition counts even where the loop has none to start with, as in ONNX Runtime.
Data lowerLoop(Node &node) {
  GraphBuilder &builder = node.builder;
  std::optional<Size> count;
  if (node.has(0))
    count = maximum(node.integerIn(0), 0);
  Tensor starts = node.has(1) ? node.scalar(1) : filled(builder, {}, builder.getI1Type(), 1);
  Data state = {{starts}};
  for (size_t number = 2; number < node.data.size(); ++number)
    state.push_back(node.data[number]);

  auto step = [&](Size number, Data arguments) {
    arguments.insert(arguments.begin(), {scalarOf(builder, number)});
    Data next = node.callOnData("body", arguments);
    if (node.require(!next.empty() && next[0].isTensor() &&
                         hasKind(next[0].tensor.element, kBoolean),
                     "expected a condition as the body's first output"))
      next[0].tensor = reshapeChecked(builder, next[0].tensor, {});
    return next;
  };
  Data results;
  if (std::optional<FailedCheck> failure = builder.attempt(
          [&] { results = iterateData(builder, count, state, step, /*isConditional=*/true); })) {
    Size turns = select(truthOf(builder, starts), count.value_or(1), 0);
    results = withoutTurns(node, state, builder.equal(turns, 0), *failure);
  }
  return results.empty() ? results : Data(results.begin() + 1, results.end());
}

/// Scans along the first axis of each sequence, of which there is at least one.
Tensors scanFirstAxis(Node &node, const Tensors &state, ArrayRef<Tensor> sequences,
                      ArrayRef<Size> directions) {
  GraphBuilder &builder = node.builder;
  Size length = sequences[0].shape[0];
  for (const Tensor &sequence : sequences)
    length = builder.unify(length, sequence.shape[0], "the lengths of the scanned inputs");
  return iterate(builder, length, state, [&](Size number, Tensors arguments) {
    for (auto [sequence, direction] : llvm::zip(sequences, directions))
      arguments.push_back(
          sliceAt(builder, sequence, 0, direction.is(0) ? number : length - 1 - number));
    return node.call("body", arguments);
  });
}

/// In opset 8 every tensor has a batch as its first axis, and the first input gives lengths.
Tensors lowerBatchedScan(Node &node, int64_t sequenceCount) {
  GraphBuilder &builder = node.builder;
  Sizes directions = node.integers("directions", sequenceCount, 0);
  ArrayRef<Tensor> inputs = ArrayRef(node.inputs).drop_front();
  for (auto [number, input] : llvm::enumerate(inputs))
    if (node.require(input.rank() > (number + sequenceCount < inputs.size() ? 0 : 1),
                     "expected a batch axis"))
      builder.unify(input.shape[0], inputs[0].shape[0], "the batches");
  if (!node.require(!node.has(0), "sequence lengths are not supported"))
    return {};

  return iterate(builder, inputs[0].shape[0], {}, [&](Size number, const Tensors &) {
    Tensors own;
    for (const Tensor &input : inputs)
      own.push_back(sliceAt(builder, input, 0, number));
    return scanFirstAxis(node, Tensors(ArrayRef(own).drop_back(sequenceCount)),
                         ArrayRef(own).take_back(sequenceCount), directions);
  });
}

Tensors lowerScan(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t sequenceCount = node.positive("num_scan_inputs");
  int64_t first = node.opset() < 9 ? 1 : 0;
  int64_t stateCount = std::ssize(node.inputs) - first - sequenceCount;
  int64_t outputCount = static_cast<int64_t>(node.outputCount()) - stateCount;
  for (size_t number = first; number < node.inputs.size(); ++number)
    node.require(node.has(number), "input " + Twine(number) + " is missing");
  if (!node.require(stateCount >= 0 && outputCount >= 0, "too few inputs or outputs"))
    return {};
  if (first == 1)
    return lowerBatchedScan(node, sequenceCount);

  Tensors sequences(ArrayRef(node.inputs).take_back(sequenceCount));
  Sizes inputAxes = node.integers("scan_input_axes", sequenceCount, 0);
  for (auto [sequence, given] : llvm::zip(sequences, inputAxes)) {
    Size axis = node.axes(ArrayRef(given), sequence.rank())[0];
    if (node.hasFailed())
      return {};
    sequence = moveAxis(builder, sequence, axis.constant(), 0);
  }

  Tensors results =
      scanFirstAxis(node, Tensors(ArrayRef(node.inputs).take_front(stateCount)), sequences,
                    node.integers("scan_input_directions", sequenceCount, 0));
  Sizes outputAxes = node.integers("scan_output_axes", outputCount, 0);
  Sizes directions = node.integers("scan_output_directions", outputCount, 0);
  if (node.hasFailed())
    return {};
  for (auto [stack, given, direction] :
       llvm::zip(llvm::drop_begin(results, stateCount), outputAxes, directions)) {
    Size axis = node.axes(ArrayRef(given), stack.rank())[0];
    if (node.hasFailed())
      return {};
    stack =
        moveAxis(builder, direction.is(0) ? stack : reverse(builder, stack, 0), 0, axis.constant());
  }
  return results;
}

} // namespace

constexpr Rules kControlFlowRules = {
    dataRule("If", "b", lowerIf),
    dataRule("Loop", "i? b? d*", lowerLoop),
    {"Scan", "a?*", lowerScan},
};

} // namespace tegula::onnx
