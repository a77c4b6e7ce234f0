// The operators that draw random numbers. A node with a `seed` draws the same series in every
// session, and any other follows the session's seed.
#include "compiler/import/builder/random.h"

#include "compiler/import/builder/loops.h"
#include "compiler/import/builder/ordered.h"
#include "compiler/import/onnx/lowering/node.h"

#include <bit>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// The attribute is an integer for Dropout, and a float for the others.
std::optional<uint64_t> seedOf(Node &node) {
  Attribute seed = node.get("seed");
  if (!seed)
    return std::nullopt;
  return isa<IntegerAttr>(seed) ? node.integer("seed")
                                : std::bit_cast<int64_t>(node.number("seed", 0));
}

Tensor drawFractions(Node &node, const Shape &shape) {
  return drawTensor(node.builder, node.symbols(), shape, seedOf(node), drawFraction);
}

/// The shape is an attribute, or that of the input.
template <bool IsNormal>
Tensors lowerRandom(Node &node) {
  GraphBuilder &builder = node.builder;
  Type element = node.elementType("dtype", node.has(0) ? node[0].element : builder.getF32Type());
  node.require(hasKind(element, kFloat), "expected to draw floats, got " + spell(element));
  node.require(node.has(0) || node.get("shape"), "the attribute 'shape' is missing");
  Shape shape = node.has(0) ? node[0].shape : node.integersIn(0, "shape");
  for (Size size : shape)
    checkSize(builder, size);
  double first = node.number(IsNormal ? "mean" : "low", 0);
  double second = node.number(IsNormal ? "scale" : "high", 1);
  if (node.hasFailed())
    return {};

  return {drawTensor(builder, node.symbols(), shape, seedOf(node), [&](const Halves &block) {
    Scalar parameter = builder.constant(element, first);
    return (IsNormal ? drawNormal : drawUniform)(block, parameter, parameter.constant(second));
  })};
}

Tensors lowerBernoulli(Node &node) {
  Type element = node.elementType("dtype", node[0].element);
  return {apply(node.builder, {drawFractions(node, node[0].shape), node[0]},
                [&](Elements x) { return convert(x[0] < convert(x[1], x[0].type), element); })};
}

/// The input has logarithms of weights. A sample is the number of classes whose running sum of
/// weights does not exceed a random share of the total.
Tensors lowerMultinomial(Node &node) {
  GraphBuilder &builder = node.builder;
  Type element = node.elementType("dtype", builder.getI32Type());
  node.require(element.isSignlessInteger(32) || element.isSignlessInteger(64),
               "expected to draw int32 or int64, got " + spell(element));
  Shape loops = {node[0].shape[0], node.positive("sample_size", 1), node[0].shape[1]};
  builder.checkAtLeast(loops[2], 1, "the number of classes");
  if (node.hasFailed())
    return {};

  Shape shape = {loops[0], loops[1]};
  Tensor shares = drawFractions(node, shape);
  if (isEmpty(shape))
    return {undefined(builder, shape, element)};
  Tensor logits = convert(builder, node[0], shares.element);
  Tensor weights = apply(builder, {logits, reduceOver(builder, Reduction::Maximum, logits, 1)},
                         [](Elements x) { return exponential(x[0] - x[1]); });
  Tensor sums = scan(builder, {weights}, 1, /*isReversed=*/false,
                     [](Elements sum, Elements next) { return Scalars{sum[0] + next[0]}; })[0];
  Tensor cuts = times(builder, shares, sliceAlong(builder, sums, 1, loops[2] - 1, 1));

  loops[2] = loops[2] - 1;
  return reduce(builder, loops,
                {readAlong(truncate(builder, sums, 1, loops[2]), {0, 2}), readInOrder(cuts)},
                filled(builder, shape, element, 0), {0, 1}, [&](Elements count, Elements x) {
                  return Scalars{count[0] + convert(x[0] <= x[1], element)};
                });
}

/// Before opset 12 there is no way to ask for training, and the ratio is an attribute.
Tensors lowerDropout(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  node.get("seed");
  node.get("ratio");
  Tensor ratio = node.has(1) ? node.scalar(1) : filled(builder, {}, builder.getF32Type(), 0.5);
  Scalar isTraining = node.has(2) ? truthOf(builder, node.scalar(2)) : builder.boolean(false);
  if (node.hasFailed())
    return {};

  auto drop = [&] {
    Tensor isValid = map(builder, ratio, [](Scalar x) { return ~(x < 0) & (x < 1); });
    builder.check(truthOf(builder, isValid), "the ratio must be at least 0 and below 1");
    Tensor isKept = apply(builder, {drawFractions(node, input.shape), ratio},
                          [](Elements x) { return x[0] >= convert(x[1], x[0].type); });
    Tensor output = applyTo(builder, {input, isKept, ratio}, [](Elements x) {
      return x[0] * convert(x[1], x[0].type) * (1 / (1 - x[2]));
    });
    return Tensors{output, isKept};
  };
  Tensors outputs = chooseBetween(builder, isTraining, drop, [&] {
    return Tensors{input, filled(builder, input.shape, builder.getI1Type(), 1)};
  });
  if (node.opset() < 10)
    outputs[1] = convert(builder, outputs[1], input.element);
  return outputs;
}

} // namespace

constexpr Rules kRandomRules = {
    {"Bernoulli", "f", lowerBernoulli},
    {"Dropout", "f f? b?", lowerDropout},
    {"Multinomial", "f2", lowerMultinomial},
    {"RandomNormal", "", lowerRandom<true>},
    {"RandomNormalLike", "a", lowerRandom<true>},
    {"RandomUniform", "", lowerRandom<false>},
    {"RandomUniformLike", "a", lowerRandom<false>},
};

} // namespace tegula::onnx
