#include "runtime/io/float_codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tegula::runtime {
namespace {

/// Which codes do not stand for a finite number.
enum class Specials : uint8_t {
  /// The largest exponent, for infinities and NaNs.
  Ieee,
  /// The largest magnitude, for NaN.
  LargestIsNan,
  /// What would be -0, for NaN.
  MinusZeroIsNan,
  None,
};

struct FloatLayout {
  ElementType type;
  int exponentBits;
  int mantissaBits;
  int bias;
  Specials specials;
  /// If not, it has no sign, no zero and no denormals: just powers of two.
  bool hasZero = true;

  [[nodiscard]] uint64_t signBit() const { return uint64_t{1} << (exponentBits + mantissaBits); }
  [[nodiscard]] uint64_t leadingOne() const { return uint64_t{1} << mantissaBits; }
  [[nodiscard]] int smallestExponent() const { return hasZero ? 1 - bias : -bias; }

  [[nodiscard]] uint64_t largestFiniteCode() const {
    if (specials == Specials::Ieee)
      return signBit() - leadingOne() - 1;
    return signBit() - (specials == Specials::LargestIsNan ? 2 : 1);
  }
};

using enum ElementType;

constexpr auto kLayouts = std::to_array<FloatLayout>({
    {F32, 8, 23, 127, Specials::Ieee},
    {F64, 11, 52, 1023, Specials::Ieee},
    {BF16, 8, 7, 127, Specials::Ieee},
    {F16, 5, 10, 15, Specials::Ieee},
    {F4E2M1FN, 2, 1, 1, Specials::None},
    {F6E2M3FN, 2, 3, 1, Specials::None},
    {F6E3M2FN, 3, 2, 3, Specials::None},
    {F8E3M4, 3, 4, 3, Specials::Ieee},
    {F8E4M3, 4, 3, 7, Specials::Ieee},
    {F8E4M3FN, 4, 3, 7, Specials::LargestIsNan},
    {F8E4M3FNUZ, 4, 3, 8, Specials::MinusZeroIsNan},
    {F8E4M3B11FNUZ, 4, 3, 11, Specials::MinusZeroIsNan},
    {F8E5M2, 5, 2, 15, Specials::Ieee},
    {F8E5M2FNUZ, 5, 2, 16, Specials::MinusZeroIsNan},
    {F8E8M0FNU, 8, 0, 127, Specials::LargestIsNan, false},
});

const FloatLayout &layoutOf(ElementType type) {
  return *std::ranges::find(kLayouts, type, &FloatLayout::type);
}

double decode(const FloatLayout &layout, uint64_t code) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  uint64_t magnitude = code & (layout.signBit() - 1);
  double sign = code & layout.signBit() ? -1 : 1;

  if (layout.specials == Specials::Ieee && magnitude == layout.largestFiniteCode() + 1)
    return sign * std::numeric_limits<double>::infinity();
  if (magnitude > layout.largestFiniteCode())
    return kNan;
  if (layout.specials == Specials::MinusZeroIsNan && code == layout.signBit())
    return kNan;

  int exponent = static_cast<int>(magnitude >> layout.mantissaBits) - layout.bias;
  uint64_t significand = magnitude & (layout.leadingOne() - 1);
  if (exponent >= layout.smallestExponent())
    significand += layout.leadingOne();
  exponent = std::max(exponent, layout.smallestExponent());
  return sign * std::ldexp(static_cast<double>(significand), exponent - layout.mantissaBits);
}

std::optional<uint64_t> encodeNan(const FloatLayout &layout) {
  switch (layout.specials) {
  case Specials::Ieee:
    return layout.largestFiniteCode() + 1 + layout.leadingOne() / 2;
  case Specials::LargestIsNan:
    return layout.largestFiniteCode() + 1;
  case Specials::MinusZeroIsNan:
    return layout.signBit();
  case Specials::None:
    break;
  }
  return std::nullopt;
}

/// Codes grow with magnitude, so a significand that rounds up carries into the exponent by itself.
std::optional<uint64_t> encodeMagnitude(const FloatLayout &layout, double magnitude) {
  if (std::isinf(magnitude))
    return layout.specials == Specials::Ieee ? std::optional(layout.largestFiniteCode() + 1)
                                             : std::nullopt;

  int exponent = std::max(std::ilogb(magnitude), layout.smallestExponent());
  double significand = std::nearbyint(std::ldexp(magnitude, layout.mantissaBits - exponent));
  uint64_t code = (exponent + layout.bias) * layout.leadingOne() +
                  static_cast<uint64_t>(significand) - layout.leadingOne();
  return code <= layout.largestFiniteCode() ? std::optional(code) : std::nullopt;
}

std::optional<uint64_t> encode(const FloatLayout &layout, double value) {
  if (std::isnan(value))
    return encodeNan(layout);
  if (!layout.hasZero && value <= 0)
    return std::nullopt;

  std::optional<uint64_t> code = encodeMagnitude(layout, std::abs(value));
  if (!code || !std::signbit(value) || (*code == 0 && layout.specials == Specials::MinusZeroIsNan))
    return code;
  return *code | layout.signBit();
}

template <typename Native>
double loadNative(const std::byte *element) {
  Native value;
  std::memcpy(&value, element, sizeof(value));
  return value;
}

} // namespace

double loadFloat(ElementType type, const std::byte *element) {
  if (type == F32)
    return loadNative<float>(element);
  if (type == F64)
    return loadNative<double>(element);

  uint64_t code = 0;
  std::memcpy(&code, element, infoOf(type).sizeBytes());
  return decode(layoutOf(type), code);
}

bool storeFloat(ElementType type, double value, std::byte *element) {
  std::optional<uint64_t> code =
      type == F64 ? std::bit_cast<uint64_t>(value) : encode(layoutOf(type), value);
  if (code)
    std::memcpy(element, &*code, infoOf(type).sizeBytes());
  return code.has_value();
}

double epsilonOf(ElementType type) {
  return std::ldexp(1.0, -layoutOf(type).mantissaBits);
}

ElementType componentOf(ElementType type) {
  if (type == ComplexF32)
    return F32;
  return type == ComplexF64 ? F64 : type;
}

} // namespace tegula::runtime
