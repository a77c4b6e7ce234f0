// Resizing, one axis at a time.
//
// Each position of the result has a place in the input, and is a weighted sum of the elements
// around it. The places and weights of an axis are small tables in f64, which are constants unless
// the sizes are dynamic.
//
// Where the last bit of a place decides between two elements, it is computed as ONNX Runtime does:
// in f32, with the same roundings in the same order.
#include "compiler/import/onnx/lowering/interpolation.h"

#include <cmath>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// Sums of more terms than this are loops.
constexpr int64_t kMostUnrolledTaps = 4;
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
        cubicWeight(node.number("cubic_coeff_a", kCubicWeight)),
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

Size clampInto(Size index, Size size) {
  return maximum(minimum(index, size - 1), 0);
}

Size nearestSource(GraphBuilder &builder, const Options &options, const Axis &axis, Size position) {
  // Repeating each element is the common case, and is plain arithmetic on indices.
  bool isPlain = options.placing == "asymmetric" &&
                 (options.rounding == "floor" || options.rounding == "outward");
  std::optional<Size> repeats = divideExactly(builder, axis.to, axis.from);
  if (isPlain && repeats && repeats->isConstant() &&
      constantAt(builder, axis.scale) == static_cast<double>(repeats->constant()))
    return position / *repeats;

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
  Size source = clampInto(toIndex(convert(place, builder.getI64Type())), axis.from);

  // Only this placing moves the elements of an axis whose scale is 1.
  if (options.placing != "tf_half_pixel_for_nn")
    return source;
  return select(equal(extract(builder, axis.scale), 1), position, source);
}

/// Tables of (position, tap): the elements that a position is made of, and their weights.
Tensors findTaps(GraphBuilder &builder, const Options &options, const Axis &axis, Type element) {
  // To antialias, the kernel widens as the image shrinks.
  double radius = options.mode == "cubic" ? 2 : 1;
  auto narrowing = [&] {
    Scalar one = builder.constant(axis.scale.element, 1);
    return options.antialiases ? minimum(extract(builder, axis.scale), one) : one;
  };
  Size half =
      computeInteger(builder, [&] { return clamp(roundUp(radius / narrowing()), 1, 1 << 30); });
  half = maximum(half, 1);

  Tensors taps = mapMany(builder, {axis.to, half * 2}, {}, [&](Elements) -> Scalars {
    Scalar place = placeOf(builder, options, axis, loopIndex(builder, 0), builder.getF64Type());
    Scalar tap = roundDown(place) + numberOf(builder, loopIndex(builder, 1) + 1 - half, place.type);
    Scalar distance = absolute(tap - place) * narrowing();
    Scalar weight = options.mode == "cubic" ? cubicKernel(distance, options.cubicWeight)
                                            : maximum(1 - distance, distance.constant(0));
    Size source = toIndex(convert(tap, builder.getI64Type()));
    if (options.excludesOutside)
      weight = select(builder.isWithin(source, axis.from), weight, weight.constant(0));
    return {numberOf(builder, clampInto(source, axis.from), builder.getI64Type()), weight};
  });
  if (options.antialiases || options.excludesOutside)
    taps[1] = applyTo(builder, {taps[1], reduceOver(builder, Reduction::Sum, taps[1], 1)},
                      [](Elements x) { return select(equal(x[1], 0), x[0], x[0] / x[1]); });
  return {taps[0], convert(builder, taps[1], element)};
}

Tensor interpolate(GraphBuilder &builder, const Options &options, const Axis &axis,
                   const Tensor &input) {
  Tensors taps = findTaps(builder, options, axis, input.element);
  Shape shape = withSize(input.shape, axis.dimension, axis.to);
  auto term = [&](const Sizes &position, Size tap) {
    Sizes entry = {position[axis.dimension], tap};
    Size source = toIndex(extract(builder, taps[0], entry));
    return extract(builder, input, withSize(position, axis.dimension, source)) *
           extract(builder, taps[1], entry);
  };

  Size count = taps[0].shape[1];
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

Tensor resize(GraphBuilder &builder, const Options &options, ArrayRef<Axis> axes,
              const Tensor &input) {
  Tensor result = input;
  if (options.mode == "nearest") {
    Shape shape = input.shape;
    for (const Axis &axis : axes)
      shape[axis.dimension] = axis.to;
    result = generate(builder, shape, [&](Sizes position) {
      for (const Axis &axis : axes)
        position[axis.dimension] = nearestSource(builder, options, axis, position[axis.dimension]);
      return extract(builder, input, position);
    });
  } else {
    bool isReal = hasKind(input.element, kFloat);
    result = convert(builder, input, isReal ? widenedType(input.element) : builder.getF64Type());
    for (const Axis &axis : axes)
      result = interpolate(builder, options, axis, result);
    result = map(builder, result,
                 [&](Scalar x) { return convert(isReal ? x : roundToEven(x), input.element); });
  }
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
    if (!divideExactly(builder, axis.to, axis.from))
      builder.check(builder.less(0, axis.from) | builder.equal(axis.to, 0),
                    "there is no element to resize");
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

constexpr Rule kRules[] = {
    {"Resize", "a1+ f1? f1? i1?", lowerResize},
    {"Upsample", "a1+ f1?", lowerResize},
};

} // namespace

ArrayRef<Rule> resizeRules() {
  return kRules;
}

} // namespace tegula::onnx
