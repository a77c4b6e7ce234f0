#include "compiler/import/builder/windows.h"

using namespace mlir;

namespace tegula::building {
namespace {

/// Keeps the products of a window's extents from wrapping.
constexpr int64_t kLargestExtent = int64_t{1} << 31;

} // namespace

Size Window::places(Size length) const {
  Size span = size.is(0) ? 0 : (size - 1) * dilation + 1;
  Size reach = padding.paddedSize(length) + (stride - span);
  return (padding.isNone() && span.is(1) ? reach : maximum(reach, 0)) / stride;
}

Windows makeWindows(GraphBuilder &builder, const Sizes &sizes, const Sizes &strides,
                    const Sizes &dilations, const Sizes &padding, const Sizes &steps) {
  Windows windows;
  for (auto [number, size] : llvm::enumerate(sizes)) {
    builder.checkAtLeast(size, 0, "the size of a window");
    builder.checkAtLeast(strides[number], 1, "a stride");
    builder.checkAtLeast(dilations[number], 1, "a dilation");
    builder.checkAtLeast(steps[number], 1, "a dilation");
    for (Size extent : {size, strides[number], dilations[number], steps[number]})
      builder.check(builder.lessOrEqual(extent, kLargestExtent),
                    "a window's size, stride and dilation must be at most 2^31, got {0}", {extent});
    windows.push_back({size,
                       strides[number],
                       dilations[number],
                       {padding[2 * number], padding[(2 * number) + 1], steps[number]}});
  }
  return windows;
}

WindowNest::WindowNest(const Windows &windows, const Shape &shape) : windows(windows) {
  for (auto [window, length] : llvm::zip(windows, shape))
    loops.push_back(window.places(length));
  places = loops;
  for (const Window &window : windows) {
    innerLoop.push_back(window.size.is(1) ? -1 : std::ssize(loops));
    if (!window.size.is(1))
      loops.push_back(window.size);
  }
}

bool WindowNest::isLinear() const {
  return llvm::all_of(windows, [](const Window &window) {
    return window.stride.isConstant() && window.dilation.isConstant();
  });
}

Read WindowNest::read(GraphBuilder &builder, const Tensor &padded) const {
  Read read = readInOrder(padded);
  for (auto [position, window, loop] : llvm::zip(read.position, windows, innerLoop)) {
    position = position * window.stride.constant();
    if (loop >= 0)
      position = position + builder.getAffineDimExpr(loop) * window.dilation.constant();
  }
  return read;
}

Sizes WindowNest::position(GraphBuilder &builder) const {
  Sizes position = loopIndices(builder, std::ssize(places));
  for (auto [index, window, loop] : llvm::zip(position, windows, innerLoop))
    index = index * window.stride + (loop < 0 ? 0 : loopIndex(builder, loop) * window.dilation);
  return position;
}

} // namespace tegula::building
