#include "compiler/import/layers/regions.h"

#include "compiler/import/builder/loops.h"

#include <mlir/Dialect/Math/IR/Math.h>

#include <array>

using namespace mlir;

namespace tegula::layers {
namespace {

/// A place that is infinite, or merely far, must not make the indices wrap.
constexpr double kFarthest = 1 << 29;
/// How many samples are taken on each side beyond those that can lie in the image.
constexpr int64_t kSpareSamples = 4;

/// Along one axis, for each region: where it starts, the size of a bin, and how many samples or
/// pixels a bin has.
struct Measures {
  Tensor start;
  Tensor bin;
  Tensor count;
};

/// Along one axis, as (region, bin, tap): the pixel and its weight.
struct Taps {
  Tensor pixels;
  Tensor weights;
};

/// The rows, then the columns.
template <typename Each>
using Axes = std::array<Each, 2>;

/// Takes the low and the high edge of a region in pixels, and the number of bins.
using Measure = function_ref<Scalars(Scalar, Scalar, Scalar)>;
/// Takes an axis, the measures of some regions along it, and the largest of their counts.
using FindTaps = function_ref<Taps(int64_t, const Measures &, Size)>;

Scalar toPixel(Scalar place) {
  return convert(clamp(place, -kFarthest, kFarthest), place.builder->getI32Type());
}

Axes<Measures> measureRegions(GraphBuilder &builder, const Regions &regions, Measure measure) {
  Axes<Measures> axes;
  for (int64_t axis : {0, 1}) {
    Tensors all = mapMany(builder, regions.boxes.shape[0], {}, [&](Elements) {
      auto edge = [&](int64_t column) {
        return widen(extract(builder, regions.boxes, {loopIndex(builder, 0), column})) *
               regions.scale;
      };
      Scalar low = edge(1 - axis);
      Scalar high = edge(3 - axis);
      return measure(low, high, numberOf(builder, regions.bins[axis], low.type));
    });
    axes[axis] = {all[0], all[1], all[2]};
  }
  return axes;
}

/// Takes (batch, row, column, channel), and gives (region, bin, bin, channel).
Tensor combineTaps(GraphBuilder &builder, const Tensor &pixels, const Tensor &images,
                   const Axes<Taps> &taps, Reduction reduction) {
  const Shape &down = taps[0].pixels.shape;
  const Shape &across = taps[1].pixels.shape;
  Shape shape = {down[0], down[1], across[1], pixels.shape[3]};
  Shape loops = shape;
  loops.append({down[2], across[2]});

  Type real = widenedType(pixels.element);
  auto addTap = [&](Elements total, Elements) {
    Sizes at = loopIndices(builder, 6);
    Sizes position = {positionOf(extract(builder, images, at[0]), pixels.shape[0])};
    Scalars weights;
    for (int64_t axis : {0, 1}) {
      Sizes tap = {at[0], at[1 + axis], at[4 + axis]};
      position.push_back(toIndex(extract(builder, taps[axis].pixels, tap)));
      weights.push_back(extract(builder, taps[axis].weights, tap));
    }
    position.push_back(at[3]);
    Scalar weight = convert(weights[0] * weights[1], real);
    Scalar term = widen(extract(builder, pixels, position)) * weight;
    return Scalars{combine(reduction, total[0], select(equal(weight, 0), weight, term))};
  };
  return reduce(builder, loops, extentsOf(builder, loops, {4, 5}),
                neutral(builder, reduction, shape, real), {0, 1, 2, 3}, addTap)[0];
}

/// (region, channel, bin, bin). `count` is that of every region, or 0 if each has its own.
Tensor combineBins(GraphBuilder &builder, const Tensor &input, const Regions &regions,
                   const Axes<Measures> &measures, int64_t count, Reduction reduction,
                   FindTaps findTaps) {
  Tensor pixels = storeWithAxisMoved(builder, input, 1, 3);
  auto combinePart = [&](Size first, Size length) {
    auto part = [&](const Tensor &all) { return sliceAlong(builder, all, 0, first, length); };
    Axes<Taps> taps;
    for (int64_t axis : {0, 1}) {
      const Measures &all = measures[axis];
      Measures own = {part(all.start), part(all.bin), part(all.count)};
      Size most = count > 0 ? count : maximum(toIndex(extract(builder, all.count, first)), 0);
      taps[axis] = findTaps(axis, own, most);
    }
    return combineTaps(builder, pixels, part(regions.images), taps, reduction);
  };

  Size total = regions.boxes.shape[0];
  if (count > 0)
    return moveAxis(builder, combinePart(0, total), 3, 1);
  Tensors stacks = iterate(builder, total, {}, [&](Size region, const Tensors &) {
    return Tensors{squeeze(builder, combinePart(region, 1), 0)};
  });
  return builder.hasFailed() ? input : moveAxis(builder, stacks[0], 3, 1);
}

/// Each sample has two taps, the pixels before and after it. One that lies more than a pixel
/// outside the image weighs nothing, so of a bin with more than `samples` those at the image count.
Taps sampleBins(GraphBuilder &builder, const Measures &measures, Size bins, Size samples,
                Size size) {
  Read reads[] = {readAlong(measures.start, 0), readAlong(measures.bin, 0),
                  readAlong(measures.count, 0)};
  Shape shape = {measures.start.shape[0], bins, samples * 2};
  Tensors taps = mapMany(builder, shape, reads, [&](Elements x) -> Scalars {
    auto number = [&](Size index) { return numberOf(builder, index, x[0].type); };
    Size tap = loopIndex(builder, 2);
    Scalar edge = x[0] + number(loopIndex(builder, 1)) * x[1];
    Scalar count = convert(x[2], edge.type);
    Size passed = toIndex(toPixel((-1 - edge) / x[1] * count)) - kSpareSamples;
    Size first = maximum(minimum(passed, toIndex(x[2]) - samples), 0);
    Scalar place = edge + (number(first + tap / 2) + 0.5) * x[1] / count;
    Scalar isOutside = (place < -1) | (place > number(size));

    place = minimum(maximum(place, place.constant(0)), number(size - 1));
    Scalar before = roundDown(place);
    Scalar fraction = place - before;
    Scalar weight = select(builder.equal(tap % 2, 0), 1 - fraction, fraction);
    Size pixel = clampInto(toIndex(toPixel(before)) + tap % 2, size);
    return {numberOf(builder, pixel, builder.getI32Type()),
            select(isOutside, weight.constant(0), weight)};
  });
  return {taps[0], taps[1]};
}

/// A bin with fewer pixels than taps repeats its last. An empty one weighs nothing, and so gives 0.
Taps coverBins(GraphBuilder &builder, const Measures &measures, Size bins, Size count, Size size) {
  Read reads[] = {readAlong(measures.start, 0), readAlong(measures.bin, 0)};
  Shape shape = {measures.start.shape[0], bins, maximum(minimum(count, size), 1)};
  Tensors taps = mapMany(builder, shape, reads, [&](Elements x) -> Scalars {
    Scalar bin = numberOf(builder, loopIndex(builder, 1), x[1].type);
    Size start = toIndex(x[0]);
    Size first = maximum(start + toIndex(toPixel(roundDown(bin * x[1]))), 0);
    Size end = minimum(start + toIndex(toPixel(roundUp((bin + 1) * x[1]))), size);
    Size pixel = clampInto(minimum(first + loopIndex(builder, 2), end - 1), size);
    return {numberOf(builder, pixel, builder.getI32Type()),
            convert(builder.less(first, end), x[1].type)};
  });
  return {taps[0], taps[1]};
}

bool checkRegions(GraphBuilder &builder, const Tensor &input, const Regions &regions) {
  builder.unify(regions.boxes.shape, {regions.images.shape[0], 4}, "the regions and their images");
  checkIndices(builder, regions.images, 0, input.shape[0]);
  for (Size size : llvm::drop_begin(input.shape, 2))
    builder.checkAtLeast(size, 1, "a side of the image");
  for (Size size : regions.bins)
    builder.checkAtLeast(size, 1, "the number of bins");
  return !builder.hasFailed();
}

} // namespace

Regions regionsIn(GraphBuilder &builder, const Tensor &table, double scale, const Shape &bins) {
  Tensors columns = splitAlong(builder, table, 1, {1, 4}, "5 and the numbers of a region");
  Tensor images = convert(builder, flatten(builder, columns[0]), builder.getI64Type());
  return {columns[1], images, scale, bins};
}

Tensor alignRegions(GraphBuilder &builder, const Tensor &input, const Regions &regions,
                    const Alignment &alignment) {
  if (!checkRegions(builder, input, regions))
    return input;
  Axes<Measures> measures =
      measureRegions(builder, regions, [&](Scalar low, Scalar high, Scalar bins) -> Scalars {
        double shift = alignment.isCentered ? 0.5 : 0;
        Scalar start = low - shift;
        Scalar extent = high - shift - start;
        Scalar bin = (alignment.isCentered ? extent : maximum(extent, extent.constant(1))) / bins;
        auto samples = static_cast<double>(alignment.samples);
        return {start, bin, toPixel(samples > 0 ? bin.constant(samples) : roundUp(bin))};
      });
  Tensor totals = combineBins(
      builder, input, regions, measures, alignment.samples, alignment.reduction,
      [&](int64_t axis, const Measures &own, Size most) {
        // Samples that follow the size of a bin lie more than half a pixel apart.
        Size size = input.shape[axis + 2];
        Size samples = alignment.samples > 0 ? most : minimum(most, (size + 1 + kSpareSamples) * 2);
        return sampleBins(builder, own, regions.bins[axis], samples, size);
      });

  Tensor down = alongAxis(builder, measures[0].count, 0, 4);
  Tensor across = alongAxis(builder, measures[1].count, 0, 4);
  Tensor result = applyTo(builder, {totals, down, across}, [&](Elements x) {
    Scalar rows = convert(x[1], x[0].type);
    Scalar samples = rows * convert(x[2], x[0].type);
    Scalar value = alignment.reduction == Reduction::Sum ? x[0] / samples : x[0];
    return select((rows > 0) & (samples > 0), value, value.constant(0));
  });
  return convert(builder, result, input.element);
}

Tensor poolRegions(GraphBuilder &builder, const Tensor &input, const Regions &regions) {
  if (!checkRegions(builder, input, regions))
    return input;
  Axes<Measures> measures =
      measureRegions(builder, regions, [&](Scalar low, Scalar high, Scalar bins) -> Scalars {
        Scalar start = toPixel(compute<math::RoundOp>(low));
        Scalar extent = toPixel(compute<math::RoundOp>(high)) - start + 1;
        Scalar bin = convert(maximum(extent, extent.constant(1)), bins.type) / bins;
        // A bin takes in the pixels that its two edges cut, wherever rounding puts those.
        return {start, bin, toPixel(roundDown(bin) + 2)};
      });
  Tensor maxima =
      combineBins(builder, input, regions, measures, 0, Reduction::Maximum,
                  [&](int64_t axis, const Measures &own, Size most) {
                    return coverBins(builder, own, regions.bins[axis], most, input.shape[axis + 2]);
                  });
  return convert(builder, maxima, input.element);
}

} // namespace tegula::layers
