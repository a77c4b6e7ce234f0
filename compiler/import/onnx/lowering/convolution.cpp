// Convolution, pooling and their inverses.

#include "compiler/import/builder/convolution.h"

#include "compiler/import/builder/ordered.h"
#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

ArrayRef<Size> spatialSizes(const Tensor &tensor) {
  return ArrayRef(tensor.shape).drop_front(2);
}

Layout channelsFirst(int64_t rank) {
  return {0, 1, dimensionsBelow(rank, {0, 1})};
}

StringRef automaticPadding(Node &node) {
  return node.string("auto_pad").empty()
             ? "NOTSET"
             : node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Size spanOf(const Window &window) {
  return (window.size - 1) * window.dilation + 1;
}

/// Half on each side. What is odd goes to the end for SAME_UPPER, and else to the start.
Padding splitPadding(Size total, StringRef mode) {
  Size half = maximum(total, 0) / 2 - divideRoundingUp(maximum(0 - total, 0), 2);
  return mode == "SAME_UPPER" ? Padding{half, total - half} : Padding{total - half, half};
}

/// `readWindows` with `auto_pad` applied, over the spatial axes of `input`.
Windows slidingWindows(Node &node, const Tensor &input, ArrayRef<Size> sizes) {
  Windows windows = readWindows(node, sizes);
  StringRef mode = automaticPadding(node);
  for (auto [window, length] : llvm::zip(windows, spatialSizes(input))) {
    Size slack = window.stride - 1 - (length + (window.stride - 1)) % window.stride;
    if (mode == "VALID")
      window.padding = {};
    else if (mode != "NOTSET")
      window.padding = splitPadding(maximum(spanOf(window) - window.stride + slack, 0), mode);
  }
  return windows;
}

Tensor addBias(Node &node, const Tensor &sums) {
  return plus(node.builder, sums, alongAxis(node.builder, node[2], 1, sums.rank()));
}

Tensors lowerConv(Node &node) {
  return {addBias(node, convolve(node, node[0], node[1]))};
}

/// A plain convolution of the input, spread out by the stride, with the mirrored kernel.
Tensors lowerConvTranspose(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  int64_t groups = node.positive("group", 1);
  if (!checkKernel(node, input, node[1]))
    return {};

  int64_t count = input.rank() - 2;
  Windows windows = readWindows(node, spatialSizes(node[1]));
  Sizes extra = node.integers("output_padding", count, 0);
  Dimensions wanted = node.integers("output_shape");
  StringRef mode = automaticPadding(node);
  if (!node.require(wanted.empty() || std::ssize(wanted) >= count, "'output_shape' is too short"))
    return {};
  for (auto [axis, window] : llvm::enumerate(windows)) {
    Size length = input.shape[axis + 2];
    Size reach = spanOf(window) + extra[axis] - window.stride;
    Padding cut = mode == "VALID" ? Padding() : window.padding;
    if (!wanted.empty())
      cut =
          splitPadding(length * window.stride + reach - wanted[wanted.size() - count + axis], mode);
    else if (mode.starts_with("SAME"))
      cut = splitPadding(reach, mode);
    Size full = spanOf(window) - 1;
    window.padding = {full - cut.low, full - cut.high + extra[axis], window.stride};
    window.stride = 1;
  }

  Shape shape = node[1].shape;
  Shape grouped = withSize(shape, 0, divideEvenly(builder, shape[0], groups));
  grouped.insert(grouped.begin(), groups);
  shape[0] = grouped[2] * groups;
  shape[1] = grouped[1];
  Layout layout = channelsFirst(input.rank());
  if (node.hasFailed())
    return {};
  Tensor kernel = reshape(builder, reverse(builder, node[1], layout.spatial), grouped);
  kernel = reshape(builder, moveAxis(builder, kernel, 2, 1), shape);
  return {addBias(node, convolve(builder, {input, kernel, layout, layout, layout, windows, groups},
                                 input.element))};
}

Tensors lowerCausalConv(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  const Tensor &kernel = node[1];
  bool isGated = node.choice("activation", {"none", "silu", "swish"}) != "none";
  builder.unify(kernel.shape, {input.shape[1], 1, kernel.shape[2]}, "the kernel and the channels");
  builder.checkAtLeast(kernel.shape[2], 1, "the size of the kernel");
  Window window{.size = kernel.shape[2], .dilation = node.positive("dilation", 1), .padding = {}};
  Shape remembered = withSize(input.shape, 2, spanOf(window) - 1);
  if (node.has(3))
    builder.unify(node[3].shape, remembered, "the state and what the kernel reaches back");
  if (node.hasFailed())
    return {};

  Tensor past = node.has(3) ? node[3] : filled(builder, remembered, input.element, 0);
  Tensor all = join(builder, {past, input}, 2);
  Shape loops = input.shape;
  loops.push_back(window.size);
  Read samples = readInOrder(widened(builder, all));
  samples.position[2] =
      samples.position[2] + builder.getAffineDimExpr(3) * window.dilation.constant();
  Read weights = readAlong(widened(builder, squeeze(builder, kernel, 1)), {1, 3});
  Tensor sums = addBias(
      node, contract(builder, loops, {samples, weights}, {0, 1, 2}, samples.tensor.element));
  return {
      map(builder, sums,
          [&](Scalar sum) { return convert(isGated ? sum * logistic(sum) : sum, input.element); }),
      sliceAlong(builder, all, 2, input.shape[2], remembered[2])};
}

/// Pooling windows for all axes. `declared` gets their padding before `ceil_mode` adds to it.
Windows poolingWindows(Node &node, SmallVectorImpl<Padding> &declared) {
  const Tensor &input = node[0];
  Windows windows = slidingWindows(node, input, node.integers("kernel_shape", input.rank() - 2, 0));
  windows.insert(windows.begin(), 2, Window());
  bool roundsUp = node.flag("ceil_mode") && !automaticPadding(node).starts_with("SAME");
  for (auto [window, length] : llvm::zip(windows, input.shape)) {
    declared.push_back(window.padding);
    if (!roundsUp || window.stride.is(1))
      continue;

    // One more window may hang over the end, as long as it starts before the padding there.
    Size most = maximum(length + window.padding.low - 1, 0) / window.stride;
    Size last = divideRoundingUp(maximum(window.padding.paddedSize(length) - spanOf(window), 0),
                                 window.stride);
    window.padding.high =
        minimum(last, most) * window.stride + spanOf(window) - length - window.padding.low;
  }
  return windows;
}

/// The number, in the whole input, of the first element of each window that equals its maximum.
Tensor findMaxima(Node &node, const Tensor &maxima, const Windows &windows, bool isColumnMajor) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  WindowNest nest(windows, input.shape);
  Dimensions order = dimensionsBelow(input.rank());
  if (isColumnMajor)
    std::reverse(order.begin() + 2, order.end());

  Type number = builder.getI64Type();
  return reduce(
      builder, nest.loops, {readInOrder(maxima), extentsOf(builder, nest.loops, nest.inner())},
      filled(builder, nest.places, number, -1), nest.outer(), [&](Elements found, Elements most) {
        Sizes position = nest.position(builder);
        Scalar isWanted = found[0] < 0;
        for (auto [index, window, size] : llvm::zip(position, windows, input.shape)) {
          index = index - window.padding.low;
          isWanted = isWanted & builder.isWithin(index, size);
        }
        auto consider = [&] {
          Scalar element = extract(builder, input, position);
          Size own = linearize(pick(position, order), pick(input.shape, order));
          return Scalars{
              select((element < most[0]) | (equal(element, element) & notEqual(most[0], most[0])),
                     found[0], numberOf(builder, own, number))};
        };
        return builder.branch(isWanted, consider, [&] { return Scalars(found); });
      })[0];
}

Tensors lowerMaxPool(Node &node) {
  SmallVector<Padding> declared;
  Windows windows = poolingWindows(node, declared);
  bool isColumnMajor = node.flag("storage_order");
  if (node.hasFailed())
    return {};
  Tensor maxima = pool(node.builder, Reduction::Maximum, node[0], windows);
  return {maxima, node.wants(1) ? findMaxima(node, maxima, windows, isColumnMajor) : Tensor()};
}

/// The divisors are the same pooling of a plane of ones.
Tensors lowerAveragePool(Node &node) {
  GraphBuilder &builder = node.builder;
  SmallVector<Padding> declared;
  Windows windows = poolingWindows(node, declared);
  bool countsPadding = node.flag("count_include_pad");
  if (node.hasFailed())
    return {};
  Tensor sums = pool(builder, Reduction::Sum, widened(builder, node[0]), windows);

  Shape plane = withSize(withSize(node[0].shape, 0, 1), 1, 1);
  Size elements = 1;
  for (auto [window, padding, length] : llvm::zip(windows, declared, plane)) {
    elements = elements * window.size;
    if (countsPadding) {
      // PyTorch and ONNX Runtime leave out what hangs over the padding. PyTorch has no dilations,
      // and with those ONNX's own tests count it.
      if (!window.dilation.is(1))
        builder.check(builder.lessOrEqual(window.padding.high, padding.high),
                      "counting the padding of a dilated window that ceil_mode added is ambiguous");
      length = padding.paddedSize(length);
      window.padding = {0, window.padding.high - padding.high};
    }
  }
  bool isUniform = llvm::all_of(windows, [](const Window &each) { return each.padding.isNone(); });
  Tensor counts =
      isUniform
          ? filled(builder, {}, sums.element, static_cast<double>(elements.constant()))
          : reshape(builder,
                    pool(builder, Reduction::Sum, filled(builder, plane, sums.element, 1), windows),
                    spatialSizes(sums));
  Tensor means = applyTo(builder, {sums, counts}, [](Elements x) { return x[0] / x[1]; });
  return {convert(builder, means, node[0].element)};
}

Tensor powerMean(Node &node, function_ref<Tensor(const Tensor &)> sum) {
  auto order = static_cast<double>(node.positive("p", 2));
  Tensor terms = map(node.builder, widened(node.builder, node[0]), [&](Scalar x) {
    return order == 2 ? x * x : power(absolute(x), x.constant(order));
  });
  return map(node.builder, sum(terms), [&](Scalar x) {
    return convert(order == 2 ? squareRoot(x) : power(x, x.constant(1 / order)), node[0].element);
  });
}

Tensors lowerLpPool(Node &node) {
  SmallVector<Padding> declared;
  Windows windows = poolingWindows(node, declared);
  if (node.hasFailed())
    return {};
  return {powerMean(node, [&](const Tensor &terms) {
    return pool(node.builder, Reduction::Sum, terms, windows);
  })};
}

Tensors lowerGlobalLpPool(Node &node) {
  return {powerMean(node, [&](const Tensor &terms) {
    return reduceOver(node.builder, Reduction::Sum, terms, channelsFirst(terms.rank()).spatial);
  })};
}

Tensors lowerGlobalMaxPool(Node &node) {
  return {
      reduceOver(node.builder, Reduction::Maximum, node[0], channelsFirst(node[0].rank()).spatial)};
}

Tensors lowerGlobalAveragePool(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor means =
      meanOver(builder, widened(builder, node[0]), channelsFirst(node[0].rank()).spatial);
  return {convert(builder, means, node[0].element)};
}

Tensors lowerMaxUnpool(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  Windows windows = readWindows(node, node.integers("kernel_shape", input.rank() - 2, 0));
  Shape shape = builder.unify(input.shape, node[1].shape, "the input and the indices");
  for (auto [size, window] : llvm::zip(llvm::drop_begin(shape, 2), windows))
    size = maximum(
        (size - 1) * window.stride + spanOf(window) - window.padding.low - window.padding.high, 0);
  if (node.has(2))
    shape = node.sizesIn(2, input.rank());
  checkIndices(builder, node[1], 0, product(shape));
  if (node.hasFailed())
    return {};

  Tensors flat = scatter(
      builder, {filled(builder, product(shape), input.element, 0)}, input, {},
      [&](const Sizes &at) {
        return Destination{builder.boolean(true),
                           {positionOf(extract(builder, node[1], at), product(shape))}};
      },
      [](Elements, Elements next) { return Scalars(next); });
  return {reshape(builder, flat[0], shape)};
}

/// Each column is one window's elements, which are added to where they came from.
Tensors lowerCol2Im(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &columns = node[0];
  Shape image = node.sizesIn(1);
  Shape block = node.sizesIn(2, std::ssize(image));
  Windows windows = readWindows(node, block);
  Shape places;
  for (auto [window, length] : llvm::zip(windows, image))
    places.push_back(window.places(length));
  builder.unify(columns.shape[2], product(places), "the columns and the windows");
  Shape shape = {columns.shape[0], divideEvenly(builder, columns.shape[1], product(block))};
  if (node.hasFailed())
    return {};

  Tensor updates =
      reshape(builder, columns, {shape[0], shape[1], product(block), columns.shape[2]});
  llvm::append_range(shape, image);
  auto locate = [&](const Sizes &at) {
    Destination destination{builder.boolean(true), {at[0], at[1]}};
    for (auto [window, length, offset, place] :
         llvm::zip(windows, image, delinearize(at[2], block), delinearize(at[3], places))) {
      destination.position.push_back(place * window.stride + offset * window.dilation -
                                     window.padding.low);
      destination.exists =
          destination.exists & builder.isWithin(destination.position.back(), length);
    }
    return destination;
  };
  return scatter(builder, {filled(builder, shape, columns.element, 0)}, updates, {0, 1}, locate,
                 [](Elements old, Elements next) { return Scalars{old[0] + next[0]}; });
}

} // namespace

Windows readWindows(Node &node, ArrayRef<Size> sizes) {
  int64_t count = std::ssize(sizes);
  Sizes amounts = node.integers("pads", 2 * count, 0);
  Sizes pairs;
  for (int64_t axis = 0; axis < count; ++axis)
    pairs.append({amounts[axis], amounts[count + axis]});
  for (Size amount : amounts)
    node.builder.checkAtLeast(amount, 0, "padding");
  for (Size size : sizes)
    node.builder.checkAtLeast(size, 1, "the size of a window");
  return makeWindows(node.builder, Sizes(sizes), node.integers("strides", count, 1),
                     node.integers("dilations", count, 1), pairs, Sizes(count, 1));
}

Tensor pool(GraphBuilder &builder, Reduction reduction, const Tensor &input,
            const Windows &windows) {
  WindowNest nest(windows, input.shape);
  auto paddings = llvm::map_to_vector(windows, [](const Window &each) { return each.padding; });
  Tensor padded = pad(builder, input, paddings, [&] {
    return reduction == Reduction::Sum ? builder.constant(input.element, 0)
                                       : extreme(builder, input.element, /*isHighest=*/false);
  });
  SmallVector<Read> reads = {nest.read(builder, padded)};
  if (!nest.inner().empty())
    reads.push_back(extentsOf(builder, nest.loops, nest.inner()));
  return reduce(builder, nest.loops, reads, neutral(builder, reduction, nest.places, input.element),
                nest.outer(), [&](Elements running, Elements next) {
                  return Scalars{combine(reduction, running[0], next[0])};
                })[0];
}

bool checkKernel(Node &node, const Tensor &input, const Tensor &kernel) {
  Dimensions declared = node.integers("kernel_shape");
  if (!declared.empty())
    node.builder.unify(Sizes(declared.begin(), declared.end()), spatialSizes(kernel),
                       "'kernel_shape' and the kernel");
  return node.require(input.rank() == kernel.rank(), "the input and the kernel must have one rank");
}

Tensor convolve(Node &node, const Tensor &input, const Tensor &kernel) {
  if (!checkKernel(node, input, kernel))
    return input;
  Layout layout = channelsFirst(input.rank());
  Windows windows = slidingWindows(node, input, spatialSizes(kernel));
  return convolve(node.builder,
                  {input, kernel, layout, layout, layout, windows, node.positive("group", 1)},
                  input.element);
}

constexpr Rules kConvolutionRules = {
    {"AveragePool", "f3+", lowerAveragePool},
    {"CausalConvWithState", "F3 F3 F1? F3?", lowerCausalConv},
    {"Col2Im", "a3 i1 i1", lowerCol2Im},
    {"Conv", "F3+ F3+ F1?", lowerConv},
    {"ConvTranspose", "F3+ F3+ F1?", lowerConvTranspose},
    {"GlobalAveragePool", "f2+", lowerGlobalAveragePool},
    {"GlobalLpPool", "f2+", lowerGlobalLpPool},
    {"GlobalMaxPool", "f2+", lowerGlobalMaxPool},
    {"LpPool", "f3+", lowerLpPool},
    {"MaxPool", "n3+", lowerMaxPool},
    {"MaxUnpool", "f3+ i3+ i1?", lowerMaxUnpool},
};

} // namespace tegula::onnx
