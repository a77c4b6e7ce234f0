// The sizes of a resized tensor, and the places of its elements in the input.
//
// Where the last bit of a place decides between two elements, it is computed as ONNX Runtime does:
// in f32, with the same roundings in the same order.
#include "compiler/import/layers/resize.h"

#include "compiler/import/onnx/lowering/node.h"

#include <cmath>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// A place that is this close to halfway between two elements counts as a tie.
constexpr double kTieWidth = 1e-6;

struct Options {
  explicit Options(Node &node)
      : mode(node.choice("mode", {"nearest", "linear", "cubic"})),
        placing(node.opset() < 11
                    ? "asymmetric"
                    : node.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                   "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                   "tf_crop_and_resize"})),
        rounding(node.opset() < 11
                     ? "outward"
                     : node.choice("nearest_mode",
                                   {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubicWeight(node.number("cubic_coeff_a", layers::kCubicSlope)),
        outside(node.number("extrapolation_value", 0)), antialiases(node.flag("antialias")),
        excludesOutside(node.flag("exclude_outside")) {}

  bool crops() const { return placing == "tf_crop_and_resize"; }

  StringRef mode;
  StringRef placing;
  StringRef rounding;
  double cubicWeight;
  double outside;
  bool antialiases;
  bool excludesOutside;
};

struct Axis {
  int64_t dimension;
  Size from;
  Size to;
  /// All three are f64 of rank 0. The region is there only when cropping.
  Tensor scale;
  Tensor regionStart = {};
  Tensor regionEnd = {};
};

/// Where in the input a position of the result lies.
Scalar placeOf(GraphBuilder &builder, const Options &options, const Axis &axis, Size position,
               Type real) {
  auto read = [&](const Tensor &number) { return convert(extract(builder, number), real); };
  Scalar scale = read(axis.scale);
  Scalar at = numberOf(builder, position, real);
  Scalar from = numberOf(builder, axis.from, real);
  Scalar to = numberOf(builder, axis.to, real);
  Scalar isAlone = builder.equal(axis.to, 1);
  if (options.placing == "asymmetric")
    return at / scale;
  if (options.placing == "tf_half_pixel_for_nn")
    return (at + 0.5) / scale;
  if (options.placing == "align_corners")
    return select(isAlone, at, at * (from - 1) / (to - 1));
  if (options.crops()) {
    Scalar start = read(axis.regionStart);
    Scalar end = read(axis.regionEnd);
    return select(isAlone, (start + end) * 0.5 * (from - 1),
                  start * (from - 1) + at * (end - start) * (from - 1) / (to - 1));
  }
  if (options.placing == "half_pixel_symmetric") {
    auto wide = [&](Scalar number) { return convert(number, builder.getF64Type()); };
    Scalar offset = from / 2 * (1 - to / (scale * from));
    return convert(wide(offset) + (wide(at) + 0.5) / wide(scale) - 0.5, real);
  }

  Scalar centered = (at + 0.5) / scale - 0.5;
  return options.placing == "pytorch_half_pixel" ? select(isAlone, at, centered) : centered;
}

Size nearestSource(GraphBuilder &builder, const Options &options, const Axis &axis, Size position) {
  Scalar place = placeOf(builder, options, axis, position, builder.getF32Type());
  Scalar below = roundDown(place);
  Scalar pastHalf = place - below - 0.5;
  if (options.rounding == "outward")
    place = select(extract(builder, axis.scale) < 1, roundUp(place), below);
  else if (options.rounding == "round_prefer_floor")
    place = select(pastHalf > kTieWidth, below + 1, below);
  else if (options.rounding == "round_prefer_ceil")
    place = select(pastHalf < -kTieWidth, below, below + 1);
  else
    place = options.rounding == "floor" ? below : roundUp(place);
  Size source = toIndex(convert(place, builder.getI64Type()));

  // Only this placing moves the elements of an axis whose scale is 1.
  if (options.placing != "tf_half_pixel_for_nn")
    return source;
  return select(equal(extract(builder, axis.scale), 1), position, source);
}

Tensor resizeAxis(GraphBuilder &builder, const Options &options, const Axis &axis,
                  const Tensor &input) {
  bool isNearest = options.mode == "nearest";
  bool isPlain = isNearest && options.placing == "asymmetric" &&
                 (options.rounding == "floor" || options.rounding == "outward");
  std::optional<Size> repeats = divideExactly(builder, axis.to, axis.from);
  if (isPlain && repeats && repeats->isConstant() &&
      constantAt(builder, axis.scale) == static_cast<double>(repeats->constant()))
    return layers::repeatEach(builder, input, axis.dimension, repeats->constant());

  Tensor places = generate(builder, axis.to, [&](const Sizes &at) {
    return isNearest ? numberOf(builder, nearestSource(builder, options, axis, at[0]),
                                builder.getI64Type())
                     : placeOf(builder, options, axis, at[0], builder.getF64Type());
  });
  return layers::resizeAxis(builder, input, axis.dimension, places,
                            {options.mode == "cubic", options.cubicWeight, options.excludesOutside,
                             options.antialiases ? axis.scale : Tensor()});
}

Tensor resize(GraphBuilder &builder, const Options &options, std::vector<Axis> axes,
              const Tensor &input) {
  // The last axis takes gathers, so it is resized while the image is at its smallest.
  if (!axes.empty() && constantAt(builder, axes.front().scale).value_or(1) >= 1)
    std::ranges::reverse(axes);
  bool isReal = hasKind(input.element, kFloat);
  Type real = isReal ? widenedType(input.element) : builder.getF64Type();
  Tensor result = options.mode == "nearest" ? input : convert(builder, input, real);
  for (const Axis &axis : axes)
    result = resizeAxis(builder, options, axis, result);
  if (result.element != input.element)
    result = map(builder, result,
                 [&](Scalar x) { return convert(isReal ? x : roundToEven(x), input.element); });
  if (!options.crops())
    return result;

  return map(builder, result, [&](Scalar element) {
    for (const Axis &axis : axes) {
      Scalar place =
          placeOf(builder, options, axis, loopIndex(builder, axis.dimension), builder.getF32Type());
      Scalar isOutside = (place < 0) | (place > numberOf(builder, axis.from - 1, place.type));
      element = select(isOutside, element.constant(options.outside), element);
    }
    return element;
  });
}

Tensor numberAt(GraphBuilder &builder, const Tensor &vector, int64_t number) {
  return convert(builder, sliceAt(builder, vector, 0, number), builder.getF64Type());
}

/// The product is in f32, as in ONNX's shape inference, so that 0.7 of 10 is 7.
void applyScales(GraphBuilder &builder, MutableArrayRef<Axis> axes, const Tensor &scales) {
  for (auto [number, axis] : llvm::enumerate(axes)) {
    axis.scale = numberAt(builder, scales, static_cast<int64_t>(number));
    builder.check(
        truthOf(builder, map(builder, axis.scale, [](Scalar scale) { return scale > 0; })),
        "a scale must be positive");
    std::optional<double> known = constantAt(builder, axis.scale);
    if (known && *known == std::trunc(*known) && *known < (1 << 30))
      axis.to = axis.from * static_cast<int64_t>(*known);
    else
      axis.to = maximum(computeInteger(builder,
                                       [&] {
                                         Scalar scale = convert(extract(builder, axis.scale),
                                                                builder.getF32Type());
                                         return scale * numberOf(builder, axis.from, scale.type);
                                       }),
                        0);
  }
}

void applySizes(GraphBuilder &builder, MutableArrayRef<Axis> axes, const Shape &sizes,
                StringRef policy) {
  Tensors scales;
  for (auto [axis, size] : llvm::zip(axes, sizes)) {
    axis.to = size;
    axis.scale = map(builder, {}, {}, [&](Elements) {
      Type real = builder.getF64Type();
      std::optional<Size> whole = divideExactly(builder, axis.to, axis.from);
      return whole ? numberOf(builder, *whole, real)
                   : numberOf(builder, axis.to, real) / numberOf(builder, axis.from, real);
    });
    scales.push_back(axis.scale);
  }
  if (policy == "stretch" || axes.empty())
    return;

  Tensor common = apply(builder, scales, [&](Elements each) {
    Scalar chosen = each[0];
    for (Scalar scale : each)
      chosen =
          combine(policy == "not_larger" ? Reduction::Minimum : Reduction::Maximum, chosen, scale);
    return chosen;
  });
  for (Axis &axis : axes) {
    axis.scale = common;
    axis.to = maximum(computeInteger(builder,
                                     [&] {
                                       Scalar scale =
                                           convert(extract(builder, common), builder.getF32Type());
                                       Scalar size =
                                           scale * numberOf(builder, axis.from, scale.type);
                                       return convert(size, common.element) + 0.5;
                                     }),
                      0);
  }
}

/// ONNX Runtime and PyTorch copy an input whose scales are too close to 1 to change its shape.
void resetIdleScales(GraphBuilder &builder, MutableArrayRef<Axis> axes) {
  Scalar keepsShape = builder.boolean(true);
  for (const Axis &axis : axes)
    keepsShape = keepsShape & builder.equal(axis.to, axis.from);
  for (Axis &axis : axes) {
    std::optional<double> known = constantAt(builder, axis.scale);
    if (keepsShape.truth() != false && (!known || (*known != 1 && *known < 2)))
      axis.scale = map(builder, axis.scale,
                       [&](Scalar scale) { return select(keepsShape, scale.constant(1), scale); });
  }
}

/// Before opset 11 the scales are the second input, and before opset 9 an attribute.
Tensor readScales(Node &node) {
  ArrayRef<float> listed = node.numbers("scales");
  if (listed.empty())
    return node[node.opset() < 11 ? 1 : 2];
  Tensors each;
  for (float scale : listed)
    each.push_back(filled(node.builder, {1}, node.builder.getF32Type(), scale));
  return join(node.builder, each, 0);
}

Tensors lowerResize(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  Options options(node);
  StringRef policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Dimensions dimensions = node.axes(node.integers("axes"), input.rank());
  std::vector<Axis> axes;
  for (int64_t dimension : dimensions.empty() ? dimensionsBelow(input.rank()) : dimensions)
    axes.push_back({dimension, input.shape[dimension], 0, {}});

  int64_t count = std::ssize(axes);
  Tensor scales = readScales(node);
  bool hasSizes = node.has(3) && !isEmpty(node[3].shape);
  if (!hasSizes && node.require(scales.value != nullptr, "expected scales or sizes"))
    builder.unify(scales.shape[0], count, "the scales and the axes");
  if (options.crops() && node.require(node.has(1), "expected a region to crop"))
    builder.unify(node[1].shape[0], 2 * count, "the region and twice the axes");
  if (node.hasFailed())
    return {};

  if (hasSizes)
    applySizes(builder, axes, node.sizesIn(3, count), policy);
  else
    applyScales(builder, axes, scales);
  if (!hasSizes || policy != "stretch")
    resetIdleScales(builder, axes);
  for (auto [number, axis] : llvm::zip(dimensionsBelow(count), axes)) {
    if (options.crops()) {
      axis.regionStart = numberAt(builder, node[1], number);
      axis.regionEnd = numberAt(builder, node[1], count + number);
    }
  }
  llvm::erase_if(axes, [&](const Axis &axis) {
    return axis.to.isSameAs(axis.from) && constantAt(builder, axis.scale) == 1.0 &&
           (!options.crops() || (constantAt(builder, axis.regionStart) == 0.0 &&
                                 constantAt(builder, axis.regionEnd) == 1.0));
  });
  return {node.hasFailed() ? input : resize(builder, options, axes, input)};
}

} // namespace

constexpr Rules kResizeRules = {
    {"Resize", "a1+ f1? f1? i1?", lowerResize},
    {"Upsample", "a1+ f1?", lowerResize},
};

} // namespace tegula::onnx
