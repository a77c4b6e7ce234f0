#include "runtime/base/tensor_type.h"

#include "format/preamble.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tegula::runtime {

bool TensorType::admits(ElementType otherElement, Shape otherShape) const {
  auto matches = [](int64_t size, int64_t other) {
    return size == other || size == format::kDynamicSize;
  };
  return element == otherElement && std::ranges::equal(shape, otherShape, matches);
}

bool TensorType::isStatic() const {
  return std::ranges::count(shape, format::kDynamicSize) == 0;
}

uint64_t TensorView::elementCount() const {
  uint64_t count = 1;
  for (int64_t size : shape)
    count *= size;
  return count;
}

Bytes TensorView::bytes() const {
  return {data, elementCount() * infoOf(element).sizeBytes()};
}

std::string toString(ElementType element, Shape shape) {
  std::string text;
  for (int64_t size : shape)
    text += size == format::kDynamicSize ? "?x" : concat(size, "x");
  return concat(text, infoOf(element).name);
}

Result<uint64_t> sizeBytesOf(ElementType element, Shape shape) {
  int64_t total = infoOf(element).sizeBytes();
  bool overflows = false;
  bool isEmpty = false;
  for (int64_t size : shape) {
    if (size < 0)
      return badInput("a tensor cannot have the negative size ", size);
    overflows |= __builtin_mul_overflow(total, size, &total);
    isEmpty |= size == 0;
  }
  if (overflows && !isEmpty)
    return badInput(toString(element, shape), " is too large to exist");
  return static_cast<uint64_t>(total);
}

std::string describeSize(uint64_t sizeBytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (sizeBytes < 1024)
    return counted(sizeBytes, "byte");

  size_t unit = (std::bit_width(sizeBytes) - 1) / 10;
  double inUnits = std::ldexp(static_cast<double>(sizeBytes), -10 * static_cast<int>(unit));
  int64_t tenths = std::llround(10 * inUnits);
  return concat(tenths / 10, ".", tenths % 10, " ", kUnits[unit - 1]);
}

} // namespace tegula::runtime
