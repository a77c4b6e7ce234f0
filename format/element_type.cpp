#include "format/element_type.h"

#include <array>

namespace tegula::format {
namespace {

using enum ElementType;
using enum ElementKind;

/// In the order of the enumeration.
constexpr auto kElementTypes = std::to_array<ElementInfo>({
    {I1, "i1", Boolean, 1},
    {I2, "i2", Signed, 2},
    {I4, "i4", Signed, 4},
    {I8, "i8", Signed, 8},
    {I16, "i16", Signed, 16},
    {I32, "i32", Signed, 32},
    {I64, "i64", Signed, 64},
    {U2, "ui2", Unsigned, 2},
    {U4, "ui4", Unsigned, 4},
    {U8, "ui8", Unsigned, 8},
    {U16, "ui16", Unsigned, 16},
    {U32, "ui32", Unsigned, 32},
    {U64, "ui64", Unsigned, 64},
    {F4E2M1FN, "f4E2M1FN", Float, 4},
    {F6E2M3FN, "f6E2M3FN", Float, 6},
    {F6E3M2FN, "f6E3M2FN", Float, 6},
    {F8E3M4, "f8E3M4", Float, 8},
    {F8E4M3, "f8E4M3", Float, 8},
    {F8E4M3FN, "f8E4M3FN", Float, 8},
    {F8E4M3FNUZ, "f8E4M3FNUZ", Float, 8},
    {F8E4M3B11FNUZ, "f8E4M3B11FNUZ", Float, 8},
    {F8E5M2, "f8E5M2", Float, 8},
    {F8E5M2FNUZ, "f8E5M2FNUZ", Float, 8},
    {F8E8M0FNU, "f8E8M0FNU", Float, 8},
    {BF16, "bf16", Float, 16},
    {F16, "f16", Float, 16},
    {F32, "f32", Float, 32},
    {F64, "f64", Float, 64},
    {ComplexF32, "complex<f32>", Complex, 64},
    {ComplexF64, "complex<f64>", Complex, 128},
});

} // namespace

std::span<const ElementInfo> allElementTypes() {
  return kElementTypes;
}

const ElementInfo &infoOf(ElementType type) {
  return kElementTypes[static_cast<size_t>(type) - 1];
}

std::optional<ElementType> elementTypeNamed(std::string_view name) {
  if (name.starts_with("si"))
    name.remove_prefix(1);
  for (const ElementInfo &info : kElementTypes)
    if (info.name == name)
      return info.type;
  return std::nullopt;
}

std::optional<ElementType> elementTypeNumbered(int64_t number) {
  if (number < 1 || number > std::ssize(kElementTypes))
    return std::nullopt;
  return static_cast<ElementType>(number);
}

} // namespace tegula::format
