// Softmax, the norms, and the losses that are built on them. All sum in at least f32.
#include "compiler/import/builder/windows.h"
#include "compiler/import/onnx/lowering/operations.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

Dimensions axesFrom(int64_t first, int64_t rank) {
  return dimensionsBelow(rank, dimensionsBelow(first));
}

Tensor minus(GraphBuilder &builder, const Tensor &tensor, const Tensor &other) {
  return applyTo(builder, {tensor, other}, [](Elements x) { return x[0] - x[1]; });
}

/// A maximum's own term is exactly 1. Leaving one out of the sum keeps what the small terms add.
Tensor logSoftmax(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> axes) {
  Tensor wide = widened(builder, tensor);
  Tensor shifted = minus(builder, wide, reduceOver(builder, Reduction::Maximum, wide, axes));
  Tensor ties = map(builder, shifted, [](Scalar x) { return convert(equal(x, 0), x.type); });
  Tensor others = map(builder, shifted,
                      [](Scalar x) { return select(equal(x, 0), x.constant(0), exponential(x)); });
  Tensor logOfSum = apply(builder,
                          {reduceOver(builder, Reduction::Sum, ties, axes),
                           reduceOver(builder, Reduction::Sum, others, axes)},
                          [](Elements x) { return compute<math::Log1pOp>(x[0] - 1 + x[1]); });
  return convert(builder, minus(builder, shifted, logOfSum), tensor.element);
}

/// Before opset 13 all axes from the given one on count as one.
Dimensions softmaxAxes(Node &node) {
  int64_t rank = node[0].rank();
  if (node.opset() < 13)
    return axesFrom(node.axis("axis", rank, 1), rank);
  return {node.axis("axis", rank, -1)};
}

Tensors lowerSoftmax(Node &node) {
  return {softmax(node.builder, node[0], softmaxAxes(node))};
}

Tensors lowerLogSoftmax(Node &node) {
  return {logSoftmax(node.builder, node[0], softmaxAxes(node))};
}

/// Either factor may be absent.
Tensor scaleAndShift(GraphBuilder &builder, const Tensor &normal, const Tensor &scale,
                     const Tensor &shift, Type element) {
  return convert(builder, plus(builder, times(builder, normal, scale), shift), element);
}

Tensor scaleChannels(Node &node, const Tensor &normal) {
  GraphBuilder &builder = node.builder;
  return scaleAndShift(builder, normal, alongAxis(builder, node[1], 1, normal.rank()),
                       alongAxis(builder, node[2], 1, normal.rank()), node[0].element);
}

Normalized normalizeLastAxes(Node &node, bool centers) {
  int64_t rank = node[0].rank();
  Tensor input = node[0];
  if (node.elementType("stash_type", node.builder.getF32Type()).isF64())
    input = convert(node.builder, input, node.builder.getF64Type());
  return normalize(node.builder, input, axesFrom(node.axis("axis", rank, -1), rank),
                   node.number("epsilon", 1e-5), centers);
}

Tensors lowerLayerNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  Normalized normal = normalizeLastAxes(node, /*centers=*/true);
  Type stashed = node.elementType("stash_type", builder.getF32Type());
  return {scaleAndShift(builder, normal.tensor, node[1], node[2], node[0].element),
          convert(builder, normal.mean, stashed),
          convert(builder, normal.inverseDeviation, stashed)};
}

Tensors lowerRmsNormalization(Node &node) {
  Normalized normal = normalizeLastAxes(node, /*centers=*/false);
  return {scaleAndShift(node.builder, normal.tensor, node[1], {}, node[1].element),
          normal.inverseDeviation};
}

Tensors lowerInstanceNormalization(Node &node) {
  return {scaleChannels(node, normalize(node.builder, node[0], axesFrom(2, node[0].rank()),
                                        node.number("epsilon", 1e-5), /*centers=*/true)
                                  .tensor)};
}

/// Before opset 21 there is a scale for each group, and since then one for each channel.
Tensors lowerGroupNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  int64_t groups = node.positive("num_groups");
  node.get("stash_type");
  Shape shape = withSize(input.shape, 1, divideEvenly(builder, input.shape[1], groups));
  shape.insert(shape.begin() + 1, groups);
  Tensor normal = normalize(builder, reshape(builder, input, shape), axesFrom(2, std::ssize(shape)),
                            node.number("epsilon", 1e-5), /*centers=*/true)
                      .tensor;
  if (node.opset() < 21)
    return {reshape(builder, scaleChannels(node, normal), input.shape)};
  return {scaleChannels(node, reshape(builder, normal, input.shape))};
}

Tensors lowerBatchNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor input = widened(builder, node[0]);
  double epsilon = node.number("epsilon", 1e-5);
  double momentum = node.number("momentum", 0.9);
  node.require(node.flag("spatial", true), "only spatial normalization is supported");
  node.require(node.outputCount() == 1 || node.flag("training_mode"),
               "training is supported only as opset 14 spells it");
  Tensor mean = convert(builder, node[3], input.element);
  Tensor variance = convert(builder, node[4], input.element);
  auto spread = [&](const Tensor &vector) { return alongAxis(builder, vector, 1, input.rank()); };

  Tensors outputs(1);
  if (node.flag("training_mode")) {
    Dimensions axes = dimensionsBelow(input.rank(), 1);
    mean = flatten(builder, meanOver(builder, input, axes));
    Tensor centered = minus(builder, input, spread(mean));
    variance = flatten(builder, meanOver(builder, times(builder, centered, centered), axes));
    auto blend = [&](Elements x) { return x[0] * momentum + x[1] * (1 - momentum); };
    outputs.append(
        {applyTo(builder, {node[3], mean}, blend), applyTo(builder, {node[4], variance}, blend)});
  }

  Tensor scale = applyTo(builder, {variance, node[1]},
                         [&](Elements x) { return x[1] / squareRoot(x[0] + epsilon); });
  outputs[0] = scaleAndShift(builder, minus(builder, input, spread(mean)), spread(scale),
                             spread(node[2]), node[0].element);
  return outputs;
}

Tensors lowerMeanVarianceNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor input = widened(builder, node[0]);
  double epsilon = node.number("epsilon", 1e-9);
  Dimensions axes =
      node.axes(node.get("axes") ? node.integers("axes") : Dimensions{0, 2, 3}, input.rank());
  if (node.hasFailed())
    return {};
  if (axes.empty())
    axes = dimensionsBelow(input.rank());

  Tensor centered = minus(builder, input, meanOver(builder, input, axes));
  Tensor variance = meanOver(builder, times(builder, centered, centered), axes);
  Tensor normal = applyTo(builder, {centered, variance},
                          [&](Elements x) { return x[0] / (squareRoot(x[1]) + epsilon); });
  return {convert(builder, normal, node[0].element)};
}

/// Dividing by the largest magnitude first keeps the squares from overflowing or vanishing.
Tensors lowerLpNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t axis = node.axis("axis", node[0].rank(), -1);
  int64_t order = node.integer("p", 2);
  node.require(order == 1 || order == 2, "expected 'p' to be 1 or 2");

  Tensor input = widened(builder, node[0]);
  Tensor largest = reduceOver(builder, Reduction::Maximum, map(builder, input, absolute), axis);
  input = applyTo(builder, {input, largest}, [](Elements x) {
    return x[0] / select((x[1] > 0) & (x[1] < kInfinity), x[1], x[1].constant(1));
  });
  Tensor terms = map(builder, input, [&](Scalar x) { return order == 1 ? absolute(x) : x * x; });
  Tensor normal =
      applyTo(builder, {input, reduceOver(builder, Reduction::Sum, terms, axis)}, [&](Elements x) {
        Scalar norm = order == 1 ? x[1] : squareRoot(x[1]);
        return select(equal(norm, 0), norm, x[0] / norm);
      });
  return {convert(builder, normal, node[0].element)};
}

Tensors lowerLocalResponseNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t size = node.positive("size");
  double weight = node.number("alpha", 1e-4) / static_cast<double>(size);
  double exponent = node.number("beta", 0.75);
  double bias = node.number("bias", 1);

  Tensor input = widened(builder, node[0]);
  SmallVector<Padding> paddings(input.rank());
  Windows windows(input.rank());
  paddings[1] = {(size - 1) / 2, size / 2};
  windows[1] = {.size = size, .padding = paddings[1]};
  WindowNest nest(windows, input.shape);
  Tensor squares = pad(builder, times(builder, input, input), paddings,
                       [&] { return builder.constant(input.element, 0); });
  Tensors sums = reduce(builder, nest.loops,
                        {nest.read(builder, squares), extentsOf(builder, nest.loops, nest.inner())},
                        filled(builder, nest.places, input.element, 0), nest.outer(),
                        [](Elements sum, Elements next) { return Scalars{sum[0] + next[0]}; });
  return {applyTo(builder, {node[0], reshape(builder, sums[0], input.shape)}, [&](Elements x) {
    return x[0] / power(x[1] * weight + bias, x[1].constant(exponent));
  })};
}

/// The classes are along axis 1 of the logarithms. The node has the targets and the weights.
Tensor negativeLogLikelihood(Node &node, const Tensor &logarithms) {
  GraphBuilder &builder = node.builder;
  StringRef reduction = node.choice("reduction", {"mean", "sum", "none"});
  Size classes = logarithms.shape[1];
  builder.unify(node[1].shape, pick(logarithms.shape, dimensionsBelow(logarithms.rank(), 1)),
                "the targets and the scores");
  if (node.has(2))
    builder.unify(node[2].shape[0], classes, "the weights and the classes");
  Tensor counts = map(builder, node[1], [&](Scalar target) {
    return node.get("ignore_index")
               ? isNot(builder.equal(toIndex(target), node.integer("ignore_index")))
               : builder.boolean(true);
  });
  Tensor targets = applyTo(builder, {node[1], counts},
                           [](Elements x) { return select(x[1], x[0], x[0].bits(0)); });
  checkIndices(builder, targets, 0, classes);
  if (node.hasFailed())
    return logarithms;

  Tensors terms = mapMany(builder, targets.shape, {readInOrder(targets), readInOrder(counts)},
                          [&](Elements x) -> Scalars {
                            Sizes position = loopIndices(builder, targets.rank());
                            position.insert(position.begin() + 1, positionOf(x[0], classes));
                            Scalar loss = -widen(extract(builder, logarithms, position));
                            Scalar weight = node.has(2)
                                                ? widen(extract(builder, node[2], position[1]))
                                                : loss.constant(1);
                            return {select(x[1], loss * weight, loss.constant(0)),
                                    select(x[1], weight, loss.constant(0))};
                          });
  Dimensions all = dimensionsBelow(reduction == "none" ? 0 : targets.rank());
  for (Tensor &term : terms)
    term = squeeze(builder, reduceOver(builder, Reduction::Sum, term, all), all);
  return apply(builder, terms, [&](Elements x) {
    return convert(reduction == "mean" ? x[0] / x[1] : x[0], node[0].element);
  });
}

Tensors lowerCrossEntropy(Node &node) {
  Tensor logarithms = logSoftmax(node.builder, node[0], 1);
  return {negativeLogLikelihood(node, logarithms), logarithms};
}

constexpr Rule kRules[] = {
    {"BatchNormalization", "f2+ f1 f1 f1 f1", lowerBatchNormalization},
    {"GroupNormalization", "F2+ F1 F1", lowerGroupNormalization},
    {"InstanceNormalization", "F2+ F1 F1", lowerInstanceNormalization},
    {"LRN", "f2+", lowerLocalResponseNormalization},
    {"LayerNormalization", "f1+ f f?", lowerLayerNormalization},
    {"LogSoftmax", "f1+", lowerLogSoftmax},
    {"LpNormalization", "f1+", lowerLpNormalization},
    {"MeanVarianceNormalization", "f", lowerMeanVarianceNormalization},
    {"NegativeLogLikelihoodLoss", "F2+ i1+ F1?",
     [](Node &node) { return Tensors{negativeLogLikelihood(node, node[0])}; }},
    {"RMSNormalization", "f1+ f", lowerRmsNormalization},
    {"SimplifiedLayerNormalization", "f1+ f", lowerRmsNormalization},
    {"Softmax", "f1+", lowerSoftmax},
    {"SoftmaxCrossEntropyLoss", "F2+ i1+ F1?", lowerCrossEntropy},
};

} // namespace

// Narrow floats are rounded after each step, as in ONNX's definition. Only the sum is in f32.
Tensor softmax(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> axes,
               bool allowsEmptyRows) {
  auto unlessEmpty = [&](const Tensor &rows, double ofEmpty, double instead) {
    if (!allowsEmptyRows)
      return rows;
    return map(builder, rows,
               [&](Scalar x) { return select(equal(x, ofEmpty), x.constant(instead), x); });
  };
  Tensor largest =
      unlessEmpty(reduceOver(builder, Reduction::Maximum, tensor, axes), -kInfinity, 0);
  Tensor terms = map(builder, minus(builder, tensor, largest), exponential);
  Tensor sums =
      unlessEmpty(reduceOver(builder, Reduction::Sum, widened(builder, terms), axes), 0, 1);
  return applyTo(builder, {terms, sums}, [&](Elements x) {
    if (x[1].type == tensor.element)
      return x[0] / x[1];
    // The sum of a long row may be too large for its narrow type.
    Scalar rounded = widen(convert(x[1], tensor.element));
    return x[0] / select(rounded < kInfinity, rounded, x[1]);
  });
}

Normalized normalize(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> axes,
                     double epsilon, bool centers) {
  Tensor wide = widened(builder, tensor);
  Tensor mean;
  if (centers) {
    mean = meanOver(builder, wide, axes);
    wide = minus(builder, wide, mean);
  }
  Tensor inverse = map(builder, meanOver(builder, times(builder, wide, wide), axes),
                       [&](Scalar variance) { return compute<math::RsqrtOp>(variance + epsilon); });
  return {times(builder, wide, inverse), mean, inverse};
}

ArrayRef<Rule> normalizationRules() {
  return kRules;
}

} // namespace tegula::onnx
