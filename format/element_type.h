// The element types of arguments and results.
//
// An element takes a whole number of bytes. A type under 8 bits lies in the low bits of its byte,
// as in NumPy's ml_dtypes: writers clear the other bits and readers ignore them. An i1 is 0 or 1.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tegula::format {

/// The numbers are stored in modules and repeated in the C API, so new types go at the end.
enum class ElementType : uint8_t {
  I1 = 1,
  I2,
  I4,
  I8,
  I16,
  I32,
  I64,
  U2,
  U4,
  U8,
  U16,
  U32,
  U64,
  F4E2M1FN,
  F6E2M3FN,
  F6E3M2FN,
  F8E3M4,
  F8E4M3,
  F8E4M3FN,
  F8E4M3FNUZ,
  F8E4M3B11FNUZ,
  F8E5M2,
  F8E5M2FNUZ,
  F8E8M0FNU,
  BF16,
  F16,
  F32,
  F64,
  ComplexF32,
  ComplexF64,
};

enum class ElementKind : uint8_t { Boolean, Signed, Unsigned, Float, Complex };

struct ElementInfo {
  ElementType type;
  /// As MLIR spells it: "i32", "ui8", "f8E4M3FN", "complex<f32>".
  std::string_view name;
  ElementKind kind;
  uint32_t bits;

  [[nodiscard]] constexpr uint32_t sizeBytes() const { return (bits + 7) / 8; }
  [[nodiscard]] constexpr uint32_t alignmentBytes() const {
    return kind == ElementKind::Complex ? sizeBytes() / 2 : sizeBytes();
  }
};

std::span<const ElementInfo> allElementTypes();
const ElementInfo &infoOf(ElementType type);

/// Also takes "si32" for "i32", and so on.
std::optional<ElementType> elementTypeNamed(std::string_view name);
std::optional<ElementType> elementTypeNumbered(int64_t number);

} // namespace tegula::format
