#include "compiler/import/layers/resize.h"

using namespace mlir;

namespace tegula::layers {
namespace {

/// Sums of more terms than this are loops.
constexpr int64_t kMostUnrolledTaps = 4;

/// Tables of (tap, position): the elements that a position is made of, and their weights.
Tensors findTaps(GraphBuilder &builder, const Filter &filter, const Tensor &places, Size length) {
  double radius = filter.isCubic ? 2 : 1;
  auto narrowing = [&] {
    Scalar one = builder.constant(places.element, 1);
    return filter.scale.value ? minimum(convert(extract(builder, filter.scale), one.type), one)
                              : one;
  };
  Size half =
      computeInteger(builder, [&] { return clamp(roundUp(radius / narrowing()), 1, 1 << 30); });
  half = maximum(half, 1);

  Shape shape = {half * 2, places.shape[0]};
  Tensors taps = mapMany(builder, shape, readAlong(places, 1), [&](Elements place) -> Scalars {
    Scalar tap =
        roundDown(place[0]) + numberOf(builder, loopIndex(builder, 0) + 1 - half, places.element);
    Scalar distance = absolute(tap - place[0]) * narrowing();
    Scalar weight = filter.isCubic ? cubicKernel(distance, filter.cubicSlope)
                                   : maximum(1 - distance, distance.constant(0));
    Size source = toIndex(convert(tap, builder.getI64Type()));
    if (filter.excludesOutside)
      weight = select(builder.isWithin(source, length), weight, weight.constant(0));
    return {numberOf(builder, clampInto(source, length), builder.getI64Type()), weight};
  });
  if (filter.scale.value || filter.excludesOutside)
    taps[1] = applyTo(builder, {taps[1], reduceOver(builder, Reduction::Sum, taps[1], 0)},
                      [](Elements x) { return select(equal(x[1], 0), x[0], x[0] / x[1]); });
  return taps;
}

} // namespace

Scalar cubicKernel(Scalar distance, double slope) {
  Scalar inner = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1;
  Scalar outer = (((distance - 5) * distance + 8) * distance - 4) * slope;
  return select(distance < 1, inner, select(distance < 2, outer, distance.constant(0)));
}

Tensor resizeAxis(GraphBuilder &builder, const Tensor &input, int64_t axis, const Tensor &places,
                  const Filter &filter) {
  Size length = input.shape[axis];
  Shape shape = withSize(input.shape, axis, places.shape[0]);
  builder.check(builder.less(0, length) | builder.equal(shape[axis], 0),
                "there is no element to resize");
  if (!hasKind(places.element, kFloat))
    return map(builder, shape, readAlong(places, axis), [&](Elements place) {
      Size source = clampInto(toIndex(place[0]), length);
      return extract(builder, input, withSize(loopIndices(builder, input.rank()), axis, source));
    });

  Tensors taps = findTaps(builder, filter, places, length);
  Tensor weights = convert(builder, taps[1], input.element);
  auto term = [&](const Sizes &position, Size tap) {
    Sizes entry = {tap, position[axis]};
    Size source = toIndex(extract(builder, taps[0], entry));
    return extract(builder, input, withSize(position, axis, source)) *
           extract(builder, weights, entry);
  };

  Size count = weights.shape[0];
  if (count.isConstant() && count.constant() <= kMostUnrolledTaps)
    return generate(builder, shape, [&](const Sizes &position) {
      Scalar sum = term(position, 0);
      for (int64_t tap = 1; tap < count.constant(); ++tap)
        sum = sum + term(position, tap);
      return sum;
    });
  Shape loops = shape;
  loops.push_back(count);
  return reduce(builder, loops, extentsOf(builder, loops, input.rank()),
                filled(builder, shape, input.element, 0), dimensionsBelow(input.rank()),
                [&](Elements sum, Elements) {
                  return Scalars{sum[0] + term(loopIndices(builder, input.rank()),
                                               loopIndex(builder, input.rank()))};
                })[0];
}

Tensor repeatEach(GraphBuilder &builder, const Tensor &input, int64_t axis, int64_t times) {
  Tensor spread = unsqueeze(builder, input, axis + 1);
  spread = broadcastTo(builder, spread, withSize(spread.shape, axis + 1, times));
  return reshape(builder, spread, withSize(input.shape, axis, input.shape[axis] * times));
}

} // namespace tegula::layers
