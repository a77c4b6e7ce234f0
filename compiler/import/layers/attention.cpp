#include "compiler/import/layers/attention.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::layers {
namespace {

constexpr int64_t kMostKeys = std::numeric_limits<int32_t>::max();

/// Rows of `left` times `right`, whose last two axes are `ofRight`: "dc" or "cd", for the depth and
/// the columns.
Tensor multiplyHeads(GraphBuilder &builder, const Attention &attention, Tensor left,
                     const Tensor &right, StringRef ofRight) {
  Shape shape = left.shape;
  int64_t heads = left.rank() - 3;
  Size sharers =
      attention.sharesHeads ? divideEvenly(builder, shape[heads], right.shape[heads]) : 1;
  std::string rows = "r";
  if (!sharers.is(1) && !builder.hasFailed()) {
    Shape grouped = withSize(shape, heads, sharers);
    grouped.insert(grouped.begin() + heads, right.shape[heads]);
    left = reshape(builder, left, grouped);
    rows = "gr";
  }

  // These letters are beyond ASCII, so there is one for each axis of any rank.
  std::string batch;
  for (int64_t axis = 0; axis <= heads; ++axis)
    batch.push_back(static_cast<char>(0x80 + axis));
  Tensor result = sumOfProducts(
      builder, (batch + rows + "d," + batch + ofRight + "->" + batch + rows + "c").str(), left,
      right, widenedType(left.element));
  return rows == "r" ? result
                     : reshape(builder, result, withSize(shape, heads + 2, result.shape.back()));
}

/// The hidden scores become -inf.
Tensor applyMasks(GraphBuilder &builder, const Attention &attention, Tensor scores) {
  Tensors shown;
  for (const Tensor &mask : attention.masks) {
    if (hasKind(mask.element, kBoolean))
      shown.push_back(mask);
    else
      scores = plus(builder, scores, convert(builder, mask, scores.element));
  }
  const Visibility &visibility = attention.visibility;
  if (shown.empty() && visibility.before < 0 && visibility.after < 0 && !visibility.lengths.value)
    return scores;

  builder.check(builder.lessOrEqual(scores.shape.back(), kMostKeys), "there are too many keys");
  Tensors inputs = {scores};
  for (const Tensor *integers : {&visibility.offset, &visibility.lengths})
    inputs.push_back(integers->value ? alongAxis(builder, *integers, 0, scores.rank())
                                     : filled(builder, {}, builder.getI64Type(), 0));
  llvm::append_range(inputs, shown);
  return applyTo(builder, inputs, [&](Elements x) {
    // Twice as many keys fit in a vector of 32-bit numbers, and a query's limits are scalars.
    auto narrow = [&](Size index) { return numberOf(builder, index, builder.getI32Type()); };
    auto limit = [&](Size index) { return narrow(clampInto(index, kMostKeys + 1)); };
    Scalar key = narrow(loopIndex(builder, scores.rank() - 1));
    Size own = loopIndex(builder, scores.rank() - 2) + toIndex(x[1]);
    Scalar isSeen = visibility.lengths.value ? key < limit(toIndex(x[2])) : builder.boolean(true);
    if (visibility.before >= 0)
      isSeen = isSeen & (key >= limit(own - std::min(visibility.before, 2 * kMostKeys)));
    if (visibility.after >= 0)
      isSeen = isSeen & (key < limit(own + 1 + std::min(visibility.after, 2 * kMostKeys)));
    for (Scalar isShown : x.drop_front(3))
      isSeen = isSeen & isShown;
    return select(isSeen, x[0], x[0].constant(-kInfinity));
  });
}

Tensor softmaxWithSinks(GraphBuilder &builder, const Tensor &scores, const Tensor &sinks) {
  int64_t last = scores.rank() - 1;
  Tensor largest = applyTo(builder, {reduceOver(builder, Reduction::Maximum, scores, last), sinks},
                           [](Elements x) { return maximum(x[0], x[1]); });
  Tensor terms = map(builder, minus(builder, scores, largest), exponential);
  Tensor sums = applyTo(builder, {reduceOver(builder, Reduction::Sum, terms, last), sinks, largest},
                        [](Elements x) { return x[0] + exponential(x[1] - x[2]); });
  return applyTo(builder, {terms, sums}, [](Elements x) { return x[0] / x[1]; });
}

} // namespace

Tensor scoreKeys(GraphBuilder &builder, const Attention &attention) {
  Tensor sums = multiplyHeads(builder, attention, attention.queries, attention.keys, "cd");
  if (attention.roundsScores)
    sums = convert(builder, sums, attention.queries.element);
  if (attention.scale.value)
    return times(builder, sums, attention.scale);
  return map(builder, sums, [&](Scalar sum) {
    return sum * (1 / squareRoot(numberOf(builder, attention.queries.shape.back(), sum.type)));
  });
}

// Narrow values get weights of their own type, so that matrix units can take the product. That
// rounding is only for speed, and its flag lets a kernel leave it out.
Tensor mixValues(GraphBuilder &builder, const Attention &attention, const Tensor &weights) {
  Type element = attention.queries.element;
  Tensor factors =
      weights.element == element ? weights : convert(builder, weights, widenedType(element));
  if (bitWidth(element) == 16 && element == attention.values.element && factors.element != element)
    factors = map(builder, factors, [&](Scalar weight) {
      auto rounding = arith::TruncFOp::create(builder, element, weight.value);
      rounding.setFastmath(arith::FastMathFlags::contract);
      return builder.scalar(rounding.getResult());
    });
  return multiplyHeads(builder, attention, factors, attention.values, "dc");
}

Tensors attend(GraphBuilder &builder, const Attention &attention) {
  Tensor scores = scoreKeys(builder, attention);
  Tensor capped = scores;
  if (double cap = attention.cap; cap > 0)
    capped =
        applyTo(builder, scores, [&](Elements x) { return hyperbolicTangent(x[0] / cap) * cap; });
  Tensor masked = applyMasks(builder, attention, capped);
  Tensor logits = attention.precision ? convert(builder, masked, attention.precision) : masked;
  Tensor weights = attention.sinks.value
                       ? softmaxWithSinks(builder, logits, attention.sinks)
                       : softmax(builder, logits, logits.rank() - 1, attention.allowsEmptyRows);
  return {scores, capped, masked, weights, mixValues(builder, attention, weights)};
}

} // namespace tegula::layers
