// Reading images at places that are real numbers: grids, regions and deformed windows.
#include "compiler/import/layers/deformed_convolution.h"
#include "compiler/import/layers/regions.h"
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
                   ArrayRef<SmallVector<Tap>> axes, Type type) {
  if (axes.empty())
    return convert(extract(builder, image, position), type);
  std::optional<Scalar> total;
  position.emplace_back();
  for (const Tap &tap : axes.front()) {
    position.back() = tap.index;
    Scalar term = combineTaps(builder, image, position, axes.drop_front(), type) * tap.weight;
    term = select(tap.exists, term, term.constant(0));
    total = total ? *total + term : term;
  }
  return *total;
}

Scalar sample(GraphBuilder &builder, const Sampler &sampler, const Tensor &image,
              const Sizes &leading, Elements places) {
  SmallVector<SmallVector<Tap>, kMostSpatialAxes> axes;
  for (auto [place, size] : llvm::zip(places, llvm::drop_begin(image.shape, 2)))
    axes.push_back(tapsAt(builder, sampler, place, size));
  return combineTaps(builder, image, leading, axes, places[0].type);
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

Tensors lowerRoiAlign(Node &node) {
  layers::Regions regions{node[1],
                          node[2],
                          node.number("spatial_scale", 1),
                          {node.positive("output_height", 1), node.positive("output_width", 1)}};
  layers::Alignment alignment{
      .isCentered =
          node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                            {"half_pixel", "output_half_pixel"}) == "half_pixel",
      .samples = node.integer("sampling_ratio", 0) > 0 ? node.positive("sampling_ratio") : 0,
      .reduction =
          node.choice("mode", {"avg", "max"}) == "avg" ? Reduction::Sum : Reduction::Maximum};
  return {layers::alignRegions(node.builder, node[0], regions, alignment)};
}

Tensors lowerMaxRoiPool(Node &node) {
  Shape bins = node.integers("pooled_shape", 2, 0);
  layers::Regions regions =
      layers::regionsIn(node.builder, node[1], node.number("spatial_scale", 1), bins);
  return {layers::poolRegions(node.builder, node[0], regions)};
}

Tensors lowerDeformConv(Node &node) {
  if (!checkKernel(node, node[0], node[1]))
    return {};
  layers::DeformedConvolution layer{.input = node[0],
                                    .kernel = node[1],
                                    .offsets = node[2],
                                    .mask = node[4],
                                    .bias = node[3],
                                    .windows =
                                        readWindows(node, ArrayRef(node[1].shape).drop_front(2)),
                                    .groups = node.positive("group", 1),
                                    .offsetGroups = node.positive("offset_group", 1)};
  return {layers::convolveDeformed(node.builder, layer)};
}

} // namespace

constexpr Rules kSamplingRules = {
    {"AffineGrid", "f3 i1", lowerAffineGrid},
    {"DeformConv", "F3+ F3+ F3+ F1? F3+?", lowerDeformConv},
    {"GridSample", "a3+ f3+", lowerGridSample},
    {"MaxRoiPool", "F4 F2", lowerMaxRoiPool},
    {"RoiAlign", "F4 F2 i1", lowerRoiAlign},
};

} // namespace tegula::onnx
