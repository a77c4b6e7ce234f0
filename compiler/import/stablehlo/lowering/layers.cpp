// The ops that name a layer: StableHLO's batch norms, and the custom calls by which PyTorch's front
// end and the linalg input name theirs. docs/stablehlo-ops.md lists those.
#include "compiler/import/layers/attention.h"
#include "compiler/import/layers/deformed_convolution.h"
#include "compiler/import/layers/recurrent.h"
#include "compiler/import/layers/regions.h"
#include "compiler/import/layers/resize.h"
#include "compiler/import/layers/suppression.h"
#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using namespace layers;

/// The operand whose number the attribute `name` holds. Absent if there is no such attribute.
Tensor named(const SourceOp &op, StringRef name, Kinds kinds = kFloat) {
  int64_t number = op.attributes.integer(name, -1);
  if (number < 0 ||
      !op.require(number < std::ssize(op.operands), "'" + name + "' must number an operand") ||
      !op.requireKind(op.operands[number], kinds, "'" + name + "'"))
    return {};
  return op.operands[number];
}

/// The same, checked to have a shape.
Tensor named(const SourceOp &op, StringRef name, const Shape &shape, Kinds kinds = kFloat) {
  Tensor tensor = named(op, name, kinds);
  if (!tensor.value)
    return tensor;
  return reshape(op.builder, tensor,
                 op.builder.unify(tensor.shape, shape, "'" + name + "' and the layer"));
}

/// As many of the tensors as the op has results, in their types.
Tensors asResults(const SourceOp &op, const Tensors &tensors) {
  Tensors results;
  for (auto [tensor, element] : llvm::zip(tensors, op.resultElements))
    results.push_back(convert(op.builder, tensor, element));
  return results;
}

template <bool IsLogarithm>
Tensors lowerSoftmax(const SourceOp &op) {
  const Tensor &input = op.operands[0];
  Dimensions axes = op.attributes.dimensions("dimensions", input.rank());
  if (!op.requireKind(input, kFloat, "the operand"))
    return {};
  return {IsLogarithm ? logSoftmax(op.builder, input, axes)
                      : softmax(op.builder, input, axes, op.attributes.flag("allows_empty_rows"))};
}

/// A layer norm, or an RMS norm, over the dimensions from `dimension` on.
template <bool Centers>
Tensors lowerNorm(const SourceOp &op) {
  const Tensor &input = op.operands[0];
  Dimensions axes = axesFrom(op.attributes.dimension("dimension", input.rank()), input.rank());
  Shape row = pick(input.shape, axes);
  Kinds kinds = hasKind(input.element, kComplex) ? kComplex : kFloat;
  Norm norm{op.attributes.number("epsilon"), named(op, "scale", row, kinds),
            named(op, "shift", row, kinds), Centers};
  if (!op.requireKind(input, kinds, "the operand"))
    return {};
  Normalized normal = normalize(op.builder, input, axes, norm);
  return asResults(op, {normal.tensor, normal.mean, normal.inverseDeviation});
}

Tensors lowerGroupNorm(const SourceOp &op) {
  const Tensor &input = op.operands[0];
  int64_t groups = op.attributes.integer("groups");
  op.requireKind(input, kFloat, "the operand");
  if (!op.require(input.rank() >= 2 && groups > 0, "expected channels, and groups of them"))
    return {};
  Normalized normal =
      normalizeGroups(op.builder, input, groups,
                      {op.attributes.number("epsilon"), named(op, "scale", {input.shape[1]}),
                       named(op, "shift", {input.shape[1]})});
  return asResults(op, {normal.tensor, normal.mean, normal.inverseDeviation});
}

/// The axis of the features. `vectors` operands after the first run along it, and any other has the
/// shape of the first.
int64_t checkBatchNorm(const SourceOp &op, size_t vectors) {
  const Shape &shape = op.operands[0].shape;
  int64_t axis = op.attributes.dimension("feature_index", std::ssize(shape));
  for (auto [number, operand] : llvm::enumerate(op.operands))
    if (op.requireKind(operand, kFloat, "an operand"))
      op.builder.unify(operand.shape, number >= 1 && number <= vectors ? Shape{shape[axis]} : shape,
                       "operand " + Twine(number) + " and the features");
  return axis;
}

/// The operands are the input, the scales, the offsets, and unless it trains the means and the
/// variances.
Tensors lowerBatchNorm(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  int64_t axis = checkBatchNorm(op, 4);
  if (builder.hasFailed())
    return {};
  Tensors given = op.operands;
  given.resize(5);
  Normalized normal =
      normalizeBatch(builder, given[0], axis, {op.attributes.number("epsilon"), given[1], given[2]},
                     given[3], given[4]);
  return asResults(
      op, {normal.tensor, flatten(builder, normal.mean), flatten(builder, normal.variance)});
}

/// The operands are the input, the scales, the means, the variances and the output's gradient.
Tensors lowerBatchNormGradient(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  int64_t axis = checkBatchNorm(op, 3);
  if (builder.hasFailed())
    return {};

  const Tensors &given = op.operands;
  Normalized normal = normalizeBatch(builder, given[0], axis, {op.attributes.number("epsilon")},
                                     given[2], given[3]);
  Dimensions others = dimensionsBelow(given[0].rank(), axis);
  Tensor ofOutput = convert(builder, given[4], normal.tensor.element);
  Tensor ofOffsets = reduceOver(builder, Reduction::Sum, ofOutput, others);
  Tensor ofScales =
      reduceOver(builder, Reduction::Sum, times(builder, normal.tensor, ofOutput), others);
  auto toMean = [&](const Tensor &sums) {
    Size count = product(pick(given[0].shape, others));
    return map(builder, sums, [&](Scalar sum) { return sum / numberOf(builder, count, sum.type); });
  };
  Tensor ofInput =
      applyTo(builder,
              {ofOutput, toMean(ofOffsets), normal.tensor, toMean(ofScales),
               normal.inverseDeviation, alongAxis(builder, given[1], axis, given[0].rank())},
              [](Elements x) { return (x[0] - x[1] - x[2] * x[3]) * x[4] * x[5]; });
  return asResults(op, {ofInput, flatten(builder, ofScales), flatten(builder, ofOffsets)});
}

Tensors lowerAttention(const SourceOp &op) {
  Attention attention{.queries = op.operands[0],
                      .keys = op.operands[1],
                      .values = op.operands[2],
                      .sharesHeads = op.attributes.flag("shares_heads"),
                      .scale = named(op, "scale", Shape()),
                      .visibility = {.after = op.attributes.flag("is_causal") ? 0 : -1},
                      .allowsEmptyRows = op.attributes.flag("allows_empty_rows")};
  int64_t rank = std::max<int64_t>(attention.queries.rank(), attention.sharesHeads ? 3 : 2);
  for (const Tensor &operand : ArrayRef(op.operands).take_front(3))
    if (!op.requireKind(operand, kFloat, "an operand") ||
        !op.requireRank(operand, rank, "an operand"))
      return {};

  // Only a size that is 1 in its type is repeated.
  if (Tensor mask = named(op, "mask", Kinds(kFloat | kBoolean)); mask.value) {
    Shape scores = withSize(attention.queries.shape, rank - 1, attention.keys.shape[rank - 2]);
    for (auto [size, wanted] : llvm::zip(llvm::reverse(mask.shape), llvm::reverse(scores)))
      if (!size.is(1))
        op.builder.unify(size, wanted, "a size of the mask and of the scores");
    attention.masks = {mask};
  }
  return asResults(op, {attend(op.builder, attention).back()});
}

/// One direction of one layer, with its gates in PyTorch's order.
Tensors lowerRecurrence(const SourceOp &op, Recurrence layer) {
  const Tensor &inputs = op.operands[0];
  Tensors state(ArrayRef(op.operands).slice(1, op.resultElements.size() - 1));
  op.require(hasKind(inputs.element, kInexact) && bitWidth(partType(inputs.element)) >= 32,
             "expected floats of 32 bits or more");
  op.requireRank(inputs, 3, "inputs");
  for (const Tensor &operand : op.operands)
    op.requireSameElement(inputs, operand);
  for (const Tensor &part : state)
    if (op.requireRank(part, 2, "a state"))
      op.builder.unify(part.shape[0], inputs.shape[1], "the batches of a state and of the inputs");
  if (op.builder.hasFailed())
    return {};

  Size hidden = state.back().shape[1];
  Size rows = hidden * std::ssize(layer.gates);
  layer.inputWeights = named(op, "input_weights", {rows, inputs.shape[2]}, kInexact);
  layer.stateWeights = named(op, "state_weights", {rows, state[0].shape[1]}, kInexact);
  layer.inputBias = named(op, "input_bias", {rows}, kInexact);
  layer.stateBias = named(op, "state_bias", {rows}, kInexact);
  layer.projection = named(op, "projection", {state[0].shape[1], hidden}, kInexact);
  layer.isBackward = op.attributes.flag("is_backward");
  if (!layer.projection.value)
    op.builder.unify(state[0].shape[1], hidden, "the widths of the output and of the memory");
  if (!op.require(layer.inputWeights.value && layer.stateWeights.value, "expected weights"))
    return {};
  return recur(op.builder, layer, inputs, state);
}

Tensors lowerResize(const SourceOp &op) {
  const Tensor &input = op.operands[0];
  const Tensor &places = op.operands[1];
  int64_t axis = op.attributes.dimension("dimension", input.rank());
  Filter filter{.isCubic = op.attributes.get("cubic_slope") != nullptr,
                .excludesOutside = op.attributes.flag("excludes_outside"),
                .scale = named(op, "scale", Shape())};
  filter.cubicSlope = filter.isCubic ? op.attributes.number("cubic_slope") : 0;
  op.requireRank(places, 1, "places");
  if (!op.requireKind(places, hasKind(input.element, kFloat) ? Kinds(kFloat | kSigned) : kSigned,
                      "the places"))
    return {};
  return {resizeAxis(op.builder, input, axis, places, filter)};
}

Tensors lowerRepeat(const SourceOp &op) {
  int64_t axis = op.attributes.dimension("dimension", op.operands[0].rank());
  int64_t times = op.attributes.integer("times");
  if (!op.require(times > 0 && llvm::isInt<16>(times), "expected 'times' to be 1 to 32767"))
    return {};
  return {repeatEach(op.builder, op.operands[0], axis, times)};
}

/// Requires the first operands to be floats of these ranks.
bool requireFloats(const SourceOp &op, ArrayRef<int64_t> ranks) {
  for (auto [operand, rank] : llvm::zip(op.operands, ranks)) {
    op.requireKind(operand, kFloat, "an operand");
    op.requireRank(operand, rank, "an operand");
  }
  return !op.builder.hasFailed();
}

int64_t countIn(const SourceOp &op, StringRef name, int64_t least) {
  int64_t count = op.attributes.integer(name, least);
  op.require(count >= least && llvm::isInt<32>(count),
             "expected '" + name + "' to lie between " + Twine(least) + " and 2^31");
  return count;
}

/// Of one class in one image.
Tensors lowerSuppression(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  if (!requireFloats(op, {2, 1, 0}))
    return {};
  const Tensor &scores = op.operands[1];
  Tensor rows = suppressOverlaps(builder, {unsqueeze(builder, op.operands[0], 0),
                                           reshape(builder, scores, {1, 1, scores.shape[0]}),
                                           op.operands[2]});
  return asResults(op, {sliceAt(builder, rows, 1, 2)});
}

template <bool Aligns>
Tensors lowerRegions(const SourceOp &op) {
  if (!requireFloats(op, {4, 2}))
    return {};
  Regions regions = regionsIn(op.builder, op.operands[1], op.attributes.number("spatial_scale"),
                              op.attributes.indices("bins", 2));
  if (!Aligns)
    return {poolRegions(op.builder, op.operands[0], regions)};
  Alignment alignment{op.attributes.flag("is_aligned"), countIn(op, "samples", 0)};
  return {alignRegions(op.builder, op.operands[0], regions, alignment)};
}

Tensors lowerDeformedConvolution(const SourceOp &op) {
  int64_t rank = std::max<int64_t>(op.operands[0].rank(), 3);
  for (const Tensor &operand : op.operands)
    op.requireSameElement(op.operands[0], operand);
  if (!requireFloats(op, {rank, rank, rank}))
    return {};

  int64_t axes = rank - 2;
  const Tensor &kernel = op.operands[1];
  Sizes strides = op.attributes.indices("strides", axes, 1);
  Sizes dilations = op.attributes.indices("dilations", axes, 1);
  Sizes padding = op.attributes.indices("padding", 2 * axes, 0);
  DeformedConvolution layer{.input = op.operands[0],
                            .kernel = kernel,
                            .offsets = op.operands[2],
                            .mask = named(op, "mask"),
                            .bias = named(op, "bias", {kernel.shape[0]}),
                            .windows =
                                makeWindows(op.builder, pick(kernel.shape, axesFrom(2, rank)),
                                            strides, dilations, padding, Sizes(axes, 1)),
                            .groups = countIn(op, "groups", 1),
                            .offsetGroups = countIn(op, "offset_groups", 1)};
  return {convolveDeformed(op.builder, layer)};
}

} // namespace

void addLayerRules(RuleTable &table) {
  auto recurrent = [](std::string name, unsigned results, const Recurrence &cell) {
    return Rule{std::move(name), [cell](const SourceOp &op) { return lowerRecurrence(op, cell); },
                atLeast(results), Computes, results};
  };
  table.add({
      {"stablehlo.batch_norm_inference", lowerBatchNorm, 5},
      {"stablehlo.batch_norm_training", lowerBatchNorm, 3, Computes, 3},
      {"stablehlo.batch_norm_grad", lowerBatchNormGradient, 5, Computes, 3},
      {"@tegula.softmax", lowerSoftmax<false>},
      {"@tegula.log_softmax", lowerSoftmax<true>},
      {"@tegula.layer_norm", lowerNorm<true>, {1, 3}, Computes, 3},
      {"@tegula.rms_norm", lowerNorm<false>, {1, 2}},
      {"@tegula.group_norm", lowerGroupNorm, {1, 3}, Computes, 3},
      {"@tegula.attention", lowerAttention, {3, 5}},
      {"@tegula.resize", lowerResize, {2, 3}},
      {"@tegula.repeat", lowerRepeat},
      {"@tegula.nms", lowerSuppression, 3},
      {"@tegula.roi_align", lowerRegions<true>, 2},
      {"@tegula.roi_pool", lowerRegions<false>, 2},
      {"@tegula.deform_conv", lowerDeformedConvolution, {3, 5}},
      recurrent("@tegula.rnn_tanh", 2, {{0}, {hyperbolicTangent}}),
      recurrent("@tegula.rnn_relu", 2, {{0}, {relu}}),
      recurrent(
          "@tegula.gru", 2,
          {.gates = {1, 0, 2}, .activations = {logistic, hyperbolicTangent}, .resetsLast = true}),
      recurrent("@tegula.lstm", 3,
                {{0, 3, 1, 2}, {logistic, hyperbolicTangent, hyperbolicTangent}}),
  });
}

} // namespace tegula::stablehlo
