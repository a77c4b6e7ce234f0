// Softmax, the norms, and the losses that are built on them. All sum in at least f32.
#include "compiler/import/layers/normalization.h"

#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

using namespace layers;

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

/// The scale and the shift are the second and the third input.
Norm readNorm(Node &node, bool centers = true) {
  return {node.number("epsilon", 1e-5), node[1], node[2], centers};
}

Normalized normalizeLastAxes(Node &node, bool centers) {
  int64_t rank = node[0].rank();
  Tensor input = node[0];
  if (node.elementType("stash_type", node.builder.getF32Type()).isF64())
    input = convert(node.builder, input, node.builder.getF64Type());
  return normalize(node.builder, input, axesFrom(node.axis("axis", rank, -1), rank),
                   readNorm(node, centers));
}

Tensors lowerLayerNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  Normalized normal = normalizeLastAxes(node, /*centers=*/true);
  Type stashed = node.elementType("stash_type", builder.getF32Type());
  return {convert(builder, normal.tensor, node[0].element), convert(builder, normal.mean, stashed),
          convert(builder, normal.inverseDeviation, stashed)};
}

Tensors lowerRmsNormalization(Node &node) {
  Normalized normal = normalizeLastAxes(node, /*centers=*/false);
  return {convert(node.builder, normal.tensor, node[1].element), normal.inverseDeviation};
}

Tensors lowerInstanceNormalization(Node &node) {
  Norm norm = readNorm(node);
  for (Tensor *vector : {&norm.scale, &norm.shift})
    *vector = alongAxis(node.builder, *vector, 1, node[0].rank());
  Normalized normal = normalize(node.builder, node[0], axesFrom(2, node[0].rank()), norm);
  return {convert(node.builder, normal.tensor, node[0].element)};
}

/// Before opset 21 there is a scale for each group, and since then one for each channel.
Tensors lowerGroupNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t groups = node.positive("num_groups");
  node.get("stash_type");
  Norm norm = readNorm(node);
  Shape channels = {groups, divideEvenly(builder, node[0].shape[1], groups)};
  for (Tensor *vector : {&norm.scale, &norm.shift})
    if (node.opset() < 21)
      *vector = broadcastTo(builder, unsqueeze(builder, *vector, 1), channels);
  return {
      convert(builder, normalizeGroups(builder, node[0], groups, norm).tensor, node[0].element)};
}

/// Opsets before 9 may have parameters for each element of an example, and not for each channel.
Tensors normalizeEachActivation(Node &node) {
  GraphBuilder &builder = node.builder;
  const Shape &shape = node[0].shape;
  Size features = product(ArrayRef(shape).drop_front());
  Tensors flat = {reshape(builder, node[0], {shape[0], features})};
  for (const Tensor &parameter : ArrayRef(node.inputs).slice(1, 4))
    flat.push_back(reshapeChecked(builder, parameter, features));
  Tensors outputs = node.lowerAs("BatchNormalization", flat);
  return node.hasFailed() ? Tensors() : Tensors{reshape(builder, outputs[0], shape)};
}

Tensors lowerBatchNormalization(Node &node) {
  GraphBuilder &builder = node.builder;
  double momentum = node.number("momentum", 0.9);
  bool isTraining = node.flag("training_mode");
  if (!node.flag("spatial", true) && node[0].rank() > 2)
    return normalizeEachActivation(node);
  for (size_t input = 1; input <= 4; ++input)
    if (!node.require(node[input].rank() == 1, "input " + Twine(input) + ": expected rank 1, got " +
                                                   Twine(node[input].rank())))
      return {};
  node.require(node.outputCount() == 1 || isTraining,
               "training is supported only as opset 14 spells it");
  Normalized normal =
      normalizeBatch(builder, node[0], 1, readNorm(node), isTraining ? Tensor() : node[3], node[4]);
  auto blend = [&](const Tensor &running, const Tensor &current) {
    return applyTo(builder, {running, flatten(builder, current)},
                   [&](Elements x) { return x[0] * momentum + x[1] * (1 - momentum); });
  };
  return {convert(builder, normal.tensor, node[0].element), blend(node[3], normal.mean),
          blend(node[4], normal.variance)};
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

  Normalized moments = normalize(builder, input, axes, {});
  Tensor normal = applyTo(builder, {minus(builder, input, moments.mean), moments.variance},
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
  Windows windows(input.rank());
  windows[1] = {.size = size, .padding = {(size - 1) / 2, size / 2}};
  Tensor sums = pool(builder, Reduction::Sum, times(builder, input, input), windows);
  return {applyTo(builder, {node[0], reshape(builder, sums, input.shape)}, [&](Elements x) {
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

} // namespace

constexpr Rules kNormalizationRules = {
    {"BatchNormalization", "f2+ f1+ f1+ f1+ f1+", lowerBatchNormalization},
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

} // namespace tegula::onnx
