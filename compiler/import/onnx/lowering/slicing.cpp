// Cutting tensors apart, joining them and padding them.
#include "compiler/import/builder/padding.h"
#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

/// Exporters write the largest int32 or int64 for "to the end".
constexpr int64_t kFarthest = std::numeric_limits<int32_t>::max();

/// The axes in an input or an attribute, or else the first `count`.
Sizes axesOrFirst(Node &node, const Sizes &given, int64_t count) {
  Dimensions first = dimensionsBelow(count);
  return node.axes(given.empty() ? Sizes(first.begin(), first.end()) : given, node[0].rank());
}

struct Run {
  Size start;
  Size length;
};

/// A bound of a forward slice, within [0, size].
Size clampBound(GraphBuilder &builder, Size bound, Size size) {
  if (bound.is(0) || (!size.isConstant() && bound.isConstant() && bound.constant() <= -kFarthest))
    return 0;
  if (bound.isSameAs(size) ||
      (!size.isConstant() && bound.isConstant() && bound.constant() >= kFarthest))
    return size;
  return isNonNegative(bound) ? minimum(bound, size)
                              : minimum(maximum(fromEnd(builder, bound, size), 0), size);
}

Run forwardRun(GraphBuilder &builder, Size size, Size start, Size end, Size step) {
  Size first = clampBound(builder, start, size);
  Size last = clampBound(builder, end, size);

  // The first or the last token of a sequence. A size of exactly 1 is worth refusing an empty one.
  if (!size.isConstant() && ((start.is(0) && end.is(1)) || (start.is(-1) && last.isSameAs(size)))) {
    builder.check(builder.less(0, size), "cannot take one element of none");
    return {start.is(0) ? 0 : size - 1, 1};
  }

  Size distance = last - first;
  distance = isNonNegative(distance) ? distance : maximum(distance, 0);
  if (size.isConstant() && step.is(1))
    noteClamped(builder, distance, end - start);
  return {first, divideRoundingUp(distance, step)};
}

Run backwardRun(GraphBuilder &builder, Size size, Size start, Size end, Size stride) {
  if (start.is(-1) && end.isConstant() && end.constant() <= -kFarthest && !size.isConstant())
    return {size - 1, divideRoundingUp(size, stride)};
  Size first = minimum(maximum(fromEnd(builder, start, size), 0), size - 1);
  Size last = minimum(maximum(fromEnd(builder, end, size), -1), size - 1);
  return {first, divideRoundingUp(maximum(first - last, 0), stride)};
}

Run runOf(GraphBuilder &builder, Size size, Size start, Size end, Size step) {
  builder.check(isNot(builder.equal(step, 0)), "a step must not be 0");
  Scalar descends = isNegative(builder, step);
  Size stride = minimum(maximum(select(descends, 0 - step, step), 1), int64_t{1} << 62);
  if (descends.truth())
    return (descends.truth() == true ? backwardRun : forwardRun)(builder, size, start, end, stride);
  Run backward = backwardRun(builder, size, start, end, stride);
  Run forward = forwardRun(builder, size, start, end, stride);
  return {select(descends, backward.start, forward.start),
          select(descends, backward.length, forward.length)};
}

Tensors lowerSlice(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  Sizes starts = node.integersIn(1, "starts");
  Sizes ends = node.integersIn(2, "ends");
  Sizes axes = axesOrFirst(node, node.integersIn(3, "axes"), std::ssize(starts));
  Sizes steps = node.has(4) ? node.integersIn(4) : Sizes(starts.size(), 1);
  if (!node.require(llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}),
                    "expected as many ends, axes and steps as starts"))
    return {};

  Sizes offsets;
  Shape shape;
  Sizes strides;
  for (auto [number, size] : llvm::enumerate(input.shape)) {
    auto dimension = static_cast<int64_t>(number);
    Size step = lookUp(builder, axes, steps, dimension, 1);
    Run run = runOf(builder, size, lookUp(builder, axes, starts, dimension, 0),
                    lookUp(builder, axes, ends, dimension, size), step);
    offsets.push_back(run.start);
    shape.push_back(run.length);
    strides.push_back(run.length.is(1) ? 1 : step);
  }
  if (llvm::all_of(strides, [](Size step) { return step.isConstant() && step.constant() > 0; }))
    return {slice(builder, input, offsets, shape, strides)};
  return {generate(builder, shape, [&](Sizes position) {
    for (auto [index, offset, stride] : llvm::zip(position, offsets, strides))
      index = index * stride + offset;
    return extract(builder, input, position);
  })};
}

Tensors lowerSplit(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t axis = node.axis("axis", node[0].rank(), 0);
  auto count = static_cast<int64_t>(node.outputCount());
  Size size = node[0].shape[axis];
  Shape lengths = node.integersIn(1, "split");
  node.require(node.integer("num_outputs", count) == count && count > 0 &&
                   (lengths.empty() || std::ssize(lengths) == count),
               "expected an output for each part");

  if (lengths.empty()) {
    std::optional<Size> exact = divideExactly(builder, size, count);
    Size length = exact ? *exact : divideRoundingUp(size, count);
    lengths.assign(count, length);
    if (!exact && count > 0)
      lengths.back() = size - length * (count - 1);
  }
  return splitAlong(builder, node[0], axis, lengths, "the sum of the parts and the size");
}

Tensors lowerConcat(Node &node) {
  return {join(node.builder, node.inputs, node.axis("axis", node[0].rank()))};
}

/// Where a position outside [0, size) takes its element from.
Size foldInside(GraphBuilder &builder, StringRef mode, Size index, Size size) {
  if (mode == "edge")
    return minimum(maximum(index, 0), size - 1);
  Size period = maximum(mode == "wrap" ? size : (size - 1) * 2, 1);
  Size distance = maximum(index, 0 - index) % period;
  if (mode == "wrap")
    return select(builder.less(index, 0), (period - distance) % period, distance);
  return minimum(distance, period - distance);
}

/// What is cut off goes first, and so is not there to be repeated.
Tensor padFromItself(GraphBuilder &builder, const Tensor &input, ArrayRef<Padding> paddings,
                     StringRef mode) {
  Shape shape;
  Shape kept;
  for (auto [padding, size] : llvm::zip(paddings, input.shape)) {
    shape.push_back(padding.paddedSize(size));
    kept.push_back(size + (minimum(padding.low, 0) + minimum(padding.high, 0)));
    if (!padding.isNone())
      builder.check(builder.less(0, kept.back()) | builder.equal(shape.back(), 0),
                    "there is no element to pad with");
  }
  return generate(builder, shape, [&](Sizes position) {
    for (auto [index, padding, size] : llvm::zip(position, paddings, kept))
      if (!padding.isNone())
        index = foldInside(builder, mode, index - maximum(padding.low, 0), size) -
                minimum(padding.low, 0);
    return extract(builder, input, position);
  });
}

Tensors lowerPad(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  StringRef mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  double number = node.number("value", 0);
  Sizes amounts = node.integersIn(1, "pads");
  Sizes axes = axesOrFirst(node, node.integersIn(3), input.rank());
  if (!node.require(amounts.size() == 2 * axes.size(), "expected two amounts for each axis"))
    return {};

  SmallVector<Padding> paddings;
  for (int64_t dimension = 0; dimension < input.rank(); ++dimension) {
    paddings.push_back(
        {lookUp(builder, axes, amounts, dimension, 0),
         lookUp(builder, axes, ArrayRef(amounts).drop_front(axes.size()), dimension, 0)});
    checkSize(builder, paddings.back().paddedSize(input.shape[dimension]));
  }
  Tensor filler = node.has(2) && !isEmpty(node[2].shape) ? node.scalar(2) : Tensor();
  if (node.hasFailed())
    return {};
  if (mode != "constant")
    return {padFromItself(builder, input, paddings, mode)};
  return {pad(builder, input, paddings, [&] {
    return filler.value ? extract(builder, filler) : builder.constant(input.element, number);
  })};
}

Tensors lowerCenterCropPad(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  Dimensions axes = node.axes(node.integers("axes"), input.rank());
  if (axes.empty())
    axes = dimensionsBelow(input.rank());

  SmallVector<Padding> paddings(input.rank());
  for (auto [axis, wanted] : llvm::zip(axes, node.sizesIn(1, std::ssize(axes)))) {
    Size growth = wanted - input.shape[axis];
    Size low = maximum(growth, 0) / 2 - maximum(0 - growth, 0) / 2;
    paddings[axis] = {low, growth - low};
  }
  return {pad(builder, input, paddings, [&] { return builder.constant(input.element, 0); })};
}

Tensors lowerTrilu(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  bool keepsUpper = node.flag("upper", true);
  Size diagonal = node.has(1) ? node.integerIn(1) : 0;
  return {map(builder, input, [&](Scalar element) {
    Size offset = loopIndex(builder, input.rank() - 1) - loopIndex(builder, input.rank() - 2);
    Scalar isKept =
        keepsUpper ? builder.lessOrEqual(diagonal, offset) : builder.lessOrEqual(offset, diagonal);
    return select(isKept, element, element.constant(0));
  })};
}

Tensors lowerReverseSequence(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  Dimensions axes = {node.integer("batch_axis", 1), node.integer("time_axis", 0)};
  axes = node.axes(axes, input.rank());
  builder.unify(node[1].shape[0], input.shape[axes[0]], "the lengths and the batch");
  checkIndices(builder, node[1], 0, input.shape[axes[1]] + 1);
  return {map(builder, input.shape, readAlong(node[1], axes[0]), [&](Elements given) {
    Sizes position = loopIndices(builder, input.rank());
    Size length = minimum(toIndex(given[0]), input.shape[axes[1]]);
    Size &time = position[axes[1]];
    time = select(builder.less(time, length), length - 1 - time, time);
    return extract(builder, input, position);
  })};
}

} // namespace

constexpr Rules kSlicingRules = {
    {"CenterCropPad", "a i1", lowerCenterCropPad},
    {"Concat", "A1+*", lowerConcat},
    {"Pad", "A i1? A? i1?", lowerPad},
    {"ReverseSequence", "a2+ i1", lowerReverseSequence},
    {"Slice", "a i1? i1? i1? i1?", lowerSlice},
    {"Split", "a1+ i1?", lowerSplit},
    {"Trilu", "a2+ i?", lowerTrilu},
};

} // namespace tegula::onnx
