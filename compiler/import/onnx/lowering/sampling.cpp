// Reading images at places that are real numbers: grids, regions and deformed windows.
#include "compiler/import/layers/resize.h"
#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

/// A sample is a sum with a term for each corner, or more, of the cell that it lies in.
constexpr int64_t kMostSpatialAxes = 3;

struct Sampler {
  StringRef mode = "linear";
  /// What lies outside the image: zeros, its border, or its reflection.
  StringRef padding = "zeros";
  bool alignsCorners = false;
};

struct Tap {
  Size index;
  Scalar weight;
  Scalar exists;
};

Size reflectInto(const Sampler &sampler, Size index, Size size) {
  Size period = maximum(sampler.alignsCorners ? (size - 1) * 2 : size * 2, 1);
  Size mirror = sampler.alignsCorners ? 0 : -1;
  Size distance = maximum(index, mirror - index) % period;
  return minimum(distance, period + mirror - distance);
}

/// The elements along one axis that make up the sample at a place.
SmallVector<Tap> tapsAt(GraphBuilder &builder, const Sampler &sampler, Scalar place, Size size) {
  // A place that is infinite, or merely far, must not make the indices wrap.
  constexpr double kFarthest = 1 << 30;
  place = clamp(place, -kFarthest, kFarthest);
  Scalar base = sampler.mode == "nearest" ? roundToEven(place) : roundDown(place);
  int64_t reach = sampler.mode == "cubic" ? 2 : 1;

  SmallVector<Tap> taps;
  for (int64_t step = 1 - reach; step <= (sampler.mode == "nearest" ? 0 : reach); ++step) {
    Scalar distance = absolute(place - base - static_cast<double>(step));
    Scalar weight = sampler.mode == "nearest" ? place.constant(1)
                    : sampler.mode == "cubic" ? layers::cubicKernel(distance)
                                              : 1 - distance;
    Size index = toIndex(convert(base, builder.getI32Type())) + step;
    Scalar exists =
        sampler.padding == "zeros" ? builder.isWithin(index, size) : builder.boolean(true);
    taps.push_back({sampler.padding == "reflection" ? reflectInto(sampler, index, size)
                                                    : clampInto(index, size),
                    weight, exists});
  }
  return taps;
}

/// `position` has the leading indices, and each list of taps adds one more.
Scalar combineTaps(GraphBuilder &builder, const Tensor &image, Sizes position,
                   ArrayRef<SmallVector<Tap>> axes, Type type, Reduction reduction) {
  if (axes.empty())
    return convert(extract(builder, image, position), type);
  std::optional<Scalar> total;
  position.emplace_back();
  for (const Tap &tap : axes.front()) {
    position.back() = tap.index;
    Scalar term =
        combineTaps(builder, image, position, axes.drop_front(), type, reduction) * tap.weight;
    term = select(tap.exists, term, term.constant(0));
    total = total ? combine(reduction, *total, term) : term;
  }
  return *total;
}

Scalar sample(GraphBuilder &builder, const Sampler &sampler, const Tensor &image,
              const Sizes &leading, Elements places, Reduction reduction = Reduction::Sum) {
  SmallVector<SmallVector<Tap>, kMostSpatialAxes> axes;
  for (auto [place, size] : llvm::zip(places, llvm::drop_begin(image.shape, 2)))
    axes.push_back(tapsAt(builder, sampler, place, size));
  return combineTaps(builder, image, leading, axes, places[0].type, reduction);
}

bool checkImage(Node &node, const Tensor &image) {
  for (Size size : llvm::drop_begin(image.shape, 2))
    node.builder.checkAtLeast(size, 1, "a side of the image");
  return node.require(image.rank() - 2 <= kMostSpatialAxes, "expected at most 3 spatial axes");
}

/// A grid's coordinates run from -1 to 1, and name the last axis first.
Tensors lowerGridSample(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &image = node[0];
  const Tensor &grid = node[1];
  Sampler sampler{node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
                  node.choice("padding_mode", {"zeros", "border", "reflection"}),
                  node.flag("align_corners")};
  sampler.mode.consume_front("bi");
  int64_t count = image.rank() - 2;
  builder.unify({grid.shape[0], grid.shape.back(), grid.rank()},
                {image.shape[0], count, image.rank()},
                "the grid's batch, coordinates and rank, and the image's");
  if (!checkImage(node, image))
    return {};

  Shape shape(ArrayRef(grid.shape).drop_back());
  shape.insert(shape.begin() + 1, image.shape[1]);
  Type real = image.element.isF64() ? image.element : widenedType(grid.element);
  return {generate(builder, shape, [&](const Sizes &position) {
    Sizes point = pick(position, dimensionsBelow(image.rank(), 1));
    point.emplace_back();
    Scalars places;
    for (int64_t axis = 0; axis < count; ++axis) {
      point.back() = count - 1 - axis;
      Scalar shifted = convert(extract(builder, grid, point), real) + 1;
      Scalar size = numberOf(builder, image.shape[axis + 2], real);
      places.push_back(sampler.alignsCorners ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2);
    }
    return convert(sample(builder, sampler, image, {position[0], position[1]}, places),
                   image.element);
  })};
}

Tensors lowerAffineGrid(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &matrices = node[0];
  bool alignsCorners = node.flag("align_corners");
  Shape sizes = node.sizesIn(1);
  int64_t count = std::ssize(sizes) - 2;
  if (!node.require(count == 2 || count == 3, "expected 4 or 5 sizes"))
    return {};
  builder.unify(matrices.shape, {sizes[0], count, count + 1}, "the matrices and the sizes");

  Shape shape = {matrices.shape[0]};
  llvm::append_range(shape, llvm::drop_begin(sizes, 2));
  shape.push_back(count);
  return {generate(builder, shape, [&](const Sizes &at) {
    auto entry = [&](int64_t column) {
      return widen(extract(builder, matrices, {at[0], at.back(), column}));
    };
    Scalar sum = entry(count);
    for (int64_t axis = 1; axis <= count; ++axis) {
      Size size = shape[axis];
      Scalar coordinate = alignsCorners ? numberOf(builder, at[axis] * 2, sum.type) /
                                              numberOf(builder, maximum(size - 1, 1), sum.type)
                                        : numberOf(builder, at[axis] * 2 + 1, sum.type) /
                                              numberOf(builder, size, sum.type);
      sum = sum + entry(count - axis) * (coordinate - 1);
    }
    return convert(sum, matrices.element);
  })};
}

/// For each region along one axis: where it starts, the size of a bin, and the samples in a bin.
Tensors measureRegions(Node &node, int64_t column, int64_t bins) {
  GraphBuilder &builder = node.builder;
  bool isCentered =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  double scale = node.number("spatial_scale", 1);
  int64_t samples = node.integer("sampling_ratio", 0);
  return mapMany(builder, node[1].shape[0], {}, [&](Elements) -> Scalars {
    auto corner = [&](int64_t number) {
      return widen(extract(builder, node[1], {loopIndex(builder, 0), number})) * scale -
             (isCentered ? 0.5 : 0);
    };
    Scalar start = corner(column);
    Scalar extent = corner(column + 2) - start;
    Scalar bin =
        (isCentered ? extent : maximum(extent, extent.constant(1))) / static_cast<double>(bins);
    return {start, bin, samples > 0 ? bin.constant(static_cast<double>(samples)) : roundUp(bin)};
  });
}

/// The loops over a bin's samples are as long as the largest region needs.
Tensors lowerRoiAlign(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &image = node[0];
  Reduction reduction =
      node.choice("mode", {"avg", "max"}) == "avg" ? Reduction::Sum : Reduction::Maximum;
  Shape shape = {node[2].shape[0], image.shape[1], node.positive("output_height", 1),
                 node.positive("output_width", 1)};
  builder.unify(node[1].shape, {shape[0], 4}, "the regions and their images");
  checkIndices(builder, node[2], 0, image.shape[0]);
  if (!checkImage(node, image))
    return {};

  Tensors axes[] = {measureRegions(node, 1, shape[2].constant()),
                    measureRegions(node, 0, shape[3].constant())};
  Shape loops = shape;
  for (const Tensors &axis : axes)
    loops.push_back(node.integer("sampling_ratio", 0) > 0
                        ? node.positive("sampling_ratio")
                        : maximum(integerAt(builder, convert(builder,
                                                             reduceOver(builder, Reduction::Maximum,
                                                                        axis[2], 0),
                                                             builder.getI32Type())),
                                  0));

  Type real = widenedType(image.element);
  Tensor totals = reduce(
      builder, loops, extentsOf(builder, loops, {4, 5}), neutral(builder, reduction, shape, real),
      {0, 1, 2, 3}, [&](Elements total, Elements) {
        Sizes at = loopIndices(builder, 6);
        Scalars places;
        Scalar exists = builder.boolean(true);
        Scalar isInside = exists;
        for (int64_t number : {0, 1}) {
          auto own = [&](size_t measure) { return extract(builder, axes[number][measure], at[0]); };
          Scalar step = numberOf(builder, at[4 + number], real);
          Scalar place = own(0) + numberOf(builder, at[2 + number], real) * own(1) +
                         (step + 0.5) * own(1) / own(2);
          Scalar size = numberOf(builder, image.shape[2 + number], real);
          exists = exists & (step < own(2));
          isInside = isInside & ~(place < -1) & ~(place > size);
          places.push_back(minimum(maximum(place, place.constant(0)), size - 1));
        }
        Size member = positionOf(extract(builder, node[2], at[0]), image.shape[0]);
        Scalar next =
            sample(builder, {.padding = "border"}, image, {member, at[1]}, places, reduction);
        return Scalars{
            select(exists, combine(reduction, total[0], select(isInside, next, next.constant(0))),
                   total[0])};
      })[0];

  Tensor result = applyTo(
      builder, {totals, alongAxis(builder, axes[0][2], 0, 4), alongAxis(builder, axes[1][2], 0, 4)},
      [&](Elements x) {
        return select((x[1] > 0) & (x[2] > 0),
                      reduction == Reduction::Sum ? x[0] / (x[1] * x[2]) : x[0], x[0].constant(0));
      });
  return {convert(builder, result, image.element)};
}

/// The samples of all windows, as (batch, channel, element of the window, place of the window).
Tensor sampleWindows(Node &node, const Windows &windows, const Shape &places) {
  GraphBuilder &builder = node.builder;
  const Tensor &image = node[0];
  int64_t groups = node.positive("offset_group", 1);
  Size channelsInGroup = divideEvenly(builder, image.shape[1], groups);
  ArrayRef<Size> kernel = ArrayRef(node[1].shape).drop_front(2);
  Shape shape = {image.shape[0], groups, product(kernel), product(places)};
  Tensor mask = node.has(4) ? reshapeChecked(builder, node[4], shape) : Tensor();
  Tensor offsets =
      reshapeChecked(builder, node[2], {shape[0], groups, shape[2], std::ssize(windows), shape[3]});
  if (node.hasFailed())
    return image;

  return generate(builder, withSize(shape, 1, image.shape[1]), [&](const Sizes &at) {
    Size group = at[1] / channelsInGroup;
    Scalars point;
    for (auto [window, element, place] :
         llvm::zip(windows, delinearize(at[2], kernel), delinearize(at[3], places))) {
      Scalar offset =
          widen(extract(builder, offsets, {at[0], group, at[2], std::ssize(point), at[3]}));
      point.push_back(
          offset + numberOf(builder,
                            place * window.stride + element * window.dilation - window.padding.low,
                            offset.type));
    }
    Scalar sampled = sample(builder, {}, image, {at[0], at[1]}, point);
    return mask.value ? sampled * widen(extract(builder, mask, withSize(at, 1, group))) : sampled;
  });
}

Tensors lowerDeformConv(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &image = node[0];
  const Tensor &kernel = node[1];
  int64_t groups = node.positive("group", 1);
  if (!checkImage(node, image) || !checkKernel(node, image, kernel))
    return {};
  Windows windows = readWindows(node, ArrayRef(kernel.shape).drop_front(2));
  Shape places;
  for (auto [window, length] : llvm::zip(windows, llvm::drop_begin(image.shape, 2)))
    places.push_back(window.places(length));
  builder.unify(ArrayRef(node[2].shape).drop_front(2), places, "the offsets and the windows");
  builder.unify(image.shape[1], kernel.shape[1] * groups,
                "the channels of the input and the kernel");
  Size filters = divideEvenly(builder, kernel.shape[0], groups);
  Tensor samples = sampleWindows(node, windows, places);
  if (node.hasFailed())
    return {};

  Size depth = kernel.shape[1] * samples.shape[2];
  Tensor sums =
      sumOfProducts(builder, "bgkp,gnk->bgnp",
                    reshape(builder, samples, {image.shape[0], groups, depth, samples.shape[3]}),
                    reshape(builder, kernel, {groups, filters, depth}));
  places.insert(places.begin(), {image.shape[0], kernel.shape[0]});
  sums =
      plus(builder, reshape(builder, sums, places), alongAxis(builder, node[3], 1, image.rank()));
  return {convert(builder, sums, image.element)};
}

} // namespace

constexpr Rules kSamplingRules = {
    {"AffineGrid", "f3 i1", lowerAffineGrid},
    {"DeformConv", "F3+ F3+ F3+ F1? F3+?", lowerDeformConv},
    {"GridSample", "a3+ f3+", lowerGridSample},
    {"RoiAlign", "F4 F2 i1", lowerRoiAlign},
};

} // namespace tegula::onnx
