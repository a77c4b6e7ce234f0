// The operators on sequences and optionals. sequence.h and data.h say what becomes of those.
#include "compiler/import/builder/loops.h"
#include "compiler/import/onnx/lowering/node.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

Datum holding(Sequence sequence) {
  return {.sequence = std::move(sequence)};
}

/// Of a tensor in the first input: that in another input, which may count from the end, or else the
/// last. With `allowsEnd` there is one more position, after the last tensor.
Size checkedPosition(Node &node, size_t input, bool allowsEnd = false) {
  GraphBuilder &builder = node.builder;
  Size length = node.sequence(0).length();
  Size count = allowsEnd ? length + 1 : length;
  if (!allowsEnd)
    builder.check(builder.less(0, length), "the sequence is empty");
  if (!node.has(input))
    return count - 1;

  Size given = node.integerIn(input);
  Size position = fromEnd(builder, given, length);
  builder.check(builder.isWithin(position, count),
                "position {0} is out of range for a sequence of {1}", {given, length});
  return position;
}

Data lowerSequenceEmpty(Node &node) {
  return {holding(Sequence(node.elementType("dtype", node.builder.getF32Type())))};
}

Data lowerSequenceConstruct(Node &node) {
  return {holding(Sequence(node[0].element, node.inputs))};
}

Data lowerSequenceInsert(Node &node) {
  Size position = checkedPosition(node, 2, /*allowsEnd=*/true);
  if (node.hasFailed())
    return {};
  return {holding(node.sequence(0).with(node.builder, position, node[1]))};
}

Data lowerSequenceErase(Node &node) {
  Size position = checkedPosition(node, 1);
  if (node.hasFailed())
    return {};
  return {holding(node.sequence(0).without(node.builder, position))};
}

Tensors lowerSequenceAt(Node &node) {
  Size position = checkedPosition(node, 1);
  if (node.hasFailed())
    return {};
  return {node.sequence(0).at(node.builder, position)};
}

Tensors lowerSequenceLength(Node &node) {
  return {scalarOf(node.builder, node.sequence(0).length())};
}

/// Adds a tensor to the end of each sequence.
Data append(GraphBuilder &builder, ArrayRef<Datum> sequences, ArrayRef<Tensor> tensors) {
  Data longer;
  for (auto [datum, tensor] : llvm::zip(sequences, tensors))
    longer.push_back(holding(datum.sequence->with(builder, datum.sequence->length(), tensor)));
  return longer;
}

Data lowerSequenceMap(Node &node) {
  GraphBuilder &builder = node.builder;
  node.get("body");
  Size length = node.sequence(0).length();
  for (const Datum &input : node.data)
    if (node.require(input.hasContent() && !input.isPresent.value, "an input is an optional") &&
        input.sequence)
      length = builder.unify(length, input.sequence->length(), "the lengths of the sequences");

  auto step = [&](Size position, const Data &outputs) {
    Tensors arguments;
    for (const Datum &input : node.data)
      arguments.push_back(input.sequence ? input.sequence->at(builder, position) : input.tensor);
    Tensors next = node.call("body", arguments);
    node.require(next.size() == outputs.size(), "expected the body to make each output");
    return append(builder, outputs, next);
  };
  Data outputs(node.outputCount(), holding(Sequence(Type())));
  if (!node.sequence(0).isListed() && !length.is(0))
    return iterateData(builder, length, outputs, step);
  for (int64_t position = 0; position < length.constant() && !node.hasFailed(); ++position)
    outputs = step(position, outputs);
  return outputs;
}

/// For a number of parts that only the running program knows.
Data splitInLoop(GraphBuilder &builder, const Tensor &whole, int64_t axis, const Tensor &lengths) {
  constexpr StringRef kMessage = "the lengths of the parts must add up to {0}";
  Size size = whole.shape[axis];
  auto step = [&](Size number, const Data &old) {
    Size start = integerAt(builder, old[1].tensor);
    Size length = toIndex(extract(builder, lengths, number));
    builder.check(builder.isWithin(length, size - start + 1), kMessage, {size});
    Data next = append(builder, old[0], sliceAlong(builder, whole, axis, start, length));
    next.push_back({scalarOf(builder, start + length)});
    return next;
  };
  Data last = iterateData(builder, lengths.shape[0],
                          {holding(Sequence(whole.element)), {scalarOf(builder, 0)}}, step);
  if (!builder.hasFailed())
    builder.check(builder.equal(integerAt(builder, last[1].tensor), size), kMessage, {size});
  return last;
}

/// The second input has the length of each part, or with rank 0 that of all.
Data lowerSplitToSequence(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &whole = node[0];
  int64_t axis = node.axis("axis", whole.rank(), 0);
  bool keepsAxis = node.flag("keepdims", true);
  if (!node.require(node[1].rank() <= 1, "expected one length, or a vector of them"))
    return {};
  if (node[1].rank() == 0) {
    Size width = node.has(1) ? node.integerIn(1) : 1;
    builder.checkAtLeast(width, 1, "the length of a part");
    // By the specification a given length keeps the axis. PyTorch's `unbind` gives 1 and drops it.
    return {holding(Sequence(Sequence::Cuts{whole, axis, width, keepsAxis || !width.is(1)}))};
  }
  if (!node[1].shape[0].isConstant())
    return splitInLoop(builder, whole, axis, node[1]);
  return {holding(Sequence(whole.element, splitAlong(builder, whole, axis, node.integersIn(1),
                                                     "the lengths of the parts and the whole")))};
}

/// One loop adds up the lengths of the parts, and another puts each in its place.
Tensor joinInLoop(GraphBuilder &builder, Size count, int64_t axis,
                  function_ref<Tensor(Size)> part) {
  Tensor first = part(0);
  Tensor zero = scalarOf(builder, 0);
  Tensors total = iterate(builder, count, {zero}, [&](Size number, const Tensors &old) {
    return Tensors{scalarOf(builder, integerAt(builder, old[0]) + part(number).shape[axis])};
  });
  if (builder.hasFailed())
    return first;

  Shape shape = withSize(first.shape, axis, maximum(integerAt(builder, total[0]), 0));
  auto place = [&](Size number, const Tensors &old) {
    Tensor next = part(number);
    Size start = integerAt(builder, old[1]);
    Size length = next.shape[axis];
    next = reshape(builder, next,
                   builder.unify(next.shape, withSize(shape, axis, length), "the parts"));
    return Tensors{updateSlice(builder, old[0], next, withSize(Sizes(next.rank(), 0), axis, start)),
                   scalarOf(builder, start + length)};
  };
  Tensors last = iterate(builder, count, {undefined(builder, shape, first.element), zero}, place);
  return builder.hasFailed() ? first : last[0];
}

Tensors lowerConcatFromSequence(Node &node) {
  GraphBuilder &builder = node.builder;
  const Sequence &sequence = node.sequence(0);
  builder.check(builder.less(0, sequence.length()), "the sequence is empty");
  CommonShape shape = sequence.commonShape(builder);
  if (node.hasFailed())
    return {};
  bool addsAxis = node.flag("new_axis");
  int64_t axis = node.axis("axis", shape.rank() + (addsAxis ? 1 : 0));
  auto part = [&](Size position) {
    Tensor tensor = sequence.at(builder, position);
    return addsAxis ? unsqueeze(builder, tensor, std::min(axis, tensor.rank())) : tensor;
  };
  if (node.hasFailed())
    return {};
  if (!sequence.isListed())
    return {joinInLoop(builder, sequence.length(), axis, part)};

  Tensors parts;
  for (int64_t position = 0; position < sequence.length().constant(); ++position)
    parts.push_back(part(position));
  return {join(builder, parts, axis)};
}

Data lowerIdentity(Node &node) {
  return {node.datum(0)};
}

Data lowerOptional(Node &node) {
  node.get("type");
  return {node.datum(0)};
}

Tensors lowerOptionalHasElement(Node &node) {
  Datum input = node.datum(0);
  if (input.isPresent.value)
    return {input.isPresent};
  return {filled(node.builder, {}, node.builder.getI1Type(), input.hasContent() ? 1 : 0)};
}

Data lowerOptionalGetElement(Node &node) {
  node.builder.check(truthOf(node.builder, lowerOptionalHasElement(node)[0]),
                     "the optional is empty");
  Datum input = node.datum(0);
  return {{input.tensor, input.sequence}};
}

} // namespace

constexpr Rules kContainerRules = {
    {"ConcatFromSequence", "s", lowerConcatFromSequence},
    dataRule("Identity", "d", lowerIdentity),
    dataRule("Optional", "d", lowerOptional),
    dataRule("OptionalGetElement", "d", lowerOptionalGetElement),
    {"OptionalHasElement", "d", lowerOptionalHasElement},
    {"SequenceAt", "s i", lowerSequenceAt},
    dataRule("SequenceConstruct", "A*", lowerSequenceConstruct),
    dataRule("SequenceEmpty", "", lowerSequenceEmpty),
    dataRule("SequenceErase", "s i?", lowerSequenceErase),
    dataRule("SequenceInsert", "s a i?", lowerSequenceInsert),
    {"SequenceLength", "s", lowerSequenceLength},
    dataRule("SequenceMap", "s d*", lowerSequenceMap),
    dataRule("SplitToSequence", "a1+ i?", lowerSplitToSequence),
};

} // namespace tegula::onnx
