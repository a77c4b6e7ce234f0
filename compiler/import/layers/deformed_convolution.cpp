#include "compiler/import/layers/deformed_convolution.h"

using namespace mlir;

namespace tegula::layers {
namespace {

/// A sample is a sum with a term for each corner of the cell that it lies in.
constexpr int64_t kMostSpatialAxes = 3;
/// A place that is infinite, or merely far, must not make the indices wrap.
constexpr double kFarthest = 1 << 30;

ArrayRef<Size> spatialSizes(const Tensor &tensor) {
  return ArrayRef(tensor.shape).drop_front(2);
}

/// As (batch, group, element of the window, corner, place of the window): the number of a pixel,
/// and its weight. That is 0 outside the image.
Tensors findCorners(GraphBuilder &builder, const DeformedConvolution &layer, const Shape &places) {
  ArrayRef<Size> sizes = spatialSizes(layer.input);
  ArrayRef<Size> kernel = spatialSizes(layer.kernel);
  int64_t axes = std::ssize(sizes);
  Shape shape = {layer.input.shape[0], layer.offsetGroups, product(kernel), axes, product(places)};
  Tensor offsets = reshapeChecked(builder, layer.offsets, shape);
  Tensor mask =
      layer.mask.value ? reshapeChecked(builder, layer.mask, withSize(shape, 3, 1)) : layer.mask;
  if (builder.hasFailed())
    return {};

  return mapMany(builder, withSize(shape, 3, 1 << axes), {}, [&](Elements) -> Scalars {
    Sizes at = loopIndices(builder, 5);
    Sizes element = delinearize(at[2], kernel);
    Sizes corner = delinearize(at[3], Sizes(axes, 2));
    Sizes place = delinearize(at[4], places);
    Scalar weight = mask.value ? widen(extract(builder, mask, withSize(at, 3, 0)))
                               : builder.constant(widenedType(offsets.element), 1);
    Scalar exists = builder.boolean(true);
    Sizes pixel;
    for (auto [axis, window] : llvm::enumerate(layer.windows)) {
      Size unmoved =
          place[axis] * window.stride + element[axis] * window.dilation - window.padding.low;
      Scalar offset = widen(extract(builder, offsets, withSize(at, 3, std::ssize(pixel))));
      Scalar moved = clamp(offset + numberOf(builder, unmoved, offset.type), -kFarthest, kFarthest);
      Scalar before = roundDown(moved);
      Scalar fraction = moved - before;
      weight = weight * select(builder.equal(corner[axis], 0), 1 - fraction, fraction);
      Size index = toIndex(convert(before, builder.getI32Type())) + corner[axis];
      exists = exists & builder.isWithin(index, sizes[axis]);
      pixel.push_back(clampInto(index, sizes[axis]));
    }
    return {numberOf(builder, linearize(pixel, sizes), builder.getI64Type()),
            select(exists, weight, weight.constant(0))};
  });
}

/// (batch, place of the window, element of the window, group of offsets, channel of that group)
Tensor sampleWindows(GraphBuilder &builder, const DeformedConvolution &layer, const Shape &places) {
  const Tensor &input = layer.input;
  Size channels = divideEvenly(builder, input.shape[1], layer.offsetGroups);
  Tensors corners = findCorners(builder, layer, places);
  if (builder.hasFailed())
    return input;

  Tensor pixels = reshape(
      builder, input, {input.shape[0], layer.offsetGroups, channels, product(spatialSizes(input))});
  pixels = storeWithAxisMoved(builder, pixels, 2, 3);
  const Shape &table = corners[0].shape;
  Shape shape = {table[0], table[4], table[2], table[1], channels};
  Shape loops = shape;
  loops.push_back(table[3]);
  Dimensions along = {0, 3, 2, 5, 1};
  return reduce(builder, loops, {readAlong(corners[0], along), readAlong(corners[1], along)},
                filled(builder, shape, corners[1].element, 0), dimensionsBelow(5),
                [&](Elements sum, Elements x) {
                  Sizes at = loopIndices(builder, 5);
                  Scalar pixel = extract(builder, pixels, {at[0], at[3], toIndex(x[0]), at[4]});
                  return Scalars{sum[0] + select(equal(x[1], 0), x[1], widen(pixel) * x[1])};
                })[0];
}

} // namespace

Tensor convolveDeformed(GraphBuilder &builder, const DeformedConvolution &layer) {
  const Tensor &input = layer.input;
  const Tensor &kernel = layer.kernel;
  if (!builder.require(input.rank() - 2 <= kMostSpatialAxes, "expected at most 3 spatial axes"))
    return input;
  Shape places;
  for (auto [window, length] : llvm::zip(layer.windows, spatialSizes(input))) {
    builder.checkAtLeast(length, 1, "a side of the image");
    places.push_back(window.places(length));
  }
  builder.unify(spatialSizes(layer.offsets), places, "the offsets and the windows");
  builder.unify(input.shape[1], kernel.shape[1] * layer.groups,
                "the channels of the input and the kernel");
  Size filters = divideEvenly(builder, kernel.shape[0], layer.groups);
  Tensor samples = sampleWindows(builder, layer, places);
  if (builder.hasFailed())
    return input;

  Size elements = samples.shape[2];
  samples = reshape(builder, samples,
                    {input.shape[0], samples.shape[1], elements, layer.groups, kernel.shape[1]});
  Tensor weights = reshape(builder, kernel, {layer.groups, filters, kernel.shape[1], elements});
  Tensor sums = sumOfProducts(builder, "bpegc,gnce->bpgn", samples, weights);

  Shape shape = places;
  shape.insert(shape.begin(), input.shape[0]);
  shape.push_back(kernel.shape[0]);
  sums = plus(builder, reshape(builder, sums, shape), layer.bias);
  return convert(builder, moveAxis(builder, sums, input.rank() - 1, 1), input.element);
}

} // namespace tegula::layers
