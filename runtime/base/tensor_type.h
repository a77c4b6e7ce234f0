// Types of tensors, and views of their elements. All tensors are dense and row-major.
#pragma once

#include "format/element_type.h"
#include "runtime/base/status.h"

#include <cstddef>
#include <span>
#include <vector>

namespace tegula::runtime {

using format::ElementType;
using Bytes = std::span<const std::byte>;
using Shape = std::span<const int64_t>;

inline Bytes bytesOf(std::string_view text) {
  return std::as_bytes(std::span(text));
}
inline std::string_view textOf(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

/// In a signature, a size may be `format::kDynamicSize`.
struct TensorType {
  ElementType element = ElementType::F32;
  std::vector<int64_t> shape;

  /// Whether a tensor of that element type and shape is of this type.
  [[nodiscard]] bool admits(ElementType otherElement, Shape otherShape) const;
  [[nodiscard]] bool isStatic() const;
};

/// It owns nothing.
struct TensorView {
  ElementType element = ElementType::F32;
  Shape shape;
  const std::byte *data = nullptr;

  [[nodiscard]] uint64_t elementCount() const;
  [[nodiscard]] Bytes bytes() const;
};

/// Such as "2x?xf32".
std::string toString(ElementType element, Shape shape);
inline std::string toString(const TensorType &type) {
  return toString(type.element, type.shape);
}

/// Fails if a size is negative, or if the total does not fit in 63 bits.
Result<uint64_t> sizeBytesOf(ElementType element, Shape shape);

/// Such as "1.5 MiB".
std::string describeSize(uint64_t sizeBytes);

} // namespace tegula::runtime
