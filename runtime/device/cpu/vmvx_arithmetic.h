// What the arithmetic opcodes of format/vmvx.h do in one lane. Integers are held as unsigned.
#pragma once

#include "format/vmvx.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <limits>

namespace tegula::runtime::lane {

using format::vmvx::Opcode;

template <typename T>
constexpr auto asSigned(T value) {
  if constexpr (std::integral<T>)
    return static_cast<std::make_signed_t<T>>(value);
  else
    return value;
}

template <Opcode opcode, std::unsigned_integral T>
constexpr T binary(T left, T right) {
  using enum Opcode;
  // A narrower type would be promoted to `int`, which may not overflow.
  using Wide = std::common_type_t<T, unsigned>;
  constexpr T kBits = std::numeric_limits<T>::digits;
  constexpr T kMinusOne = std::numeric_limits<T>::max();

  // clang-format off
  switch (opcode) {
  case Add:                return left + right;
  case Subtract:           return left - right;
  case Multiply:           return Wide{left} * right;
  case MultiplyHigh:       return __uint128_t{left} * right >> kBits;
  case DivideSigned:       if (right == kMinusOne) return 0 - left;
                           return right == 0 ? kMinusOne : asSigned(left) / asSigned(right);
  case DivideUnsigned:     return right == 0 ? kMinusOne : left / right;
  case RemainderSigned:    if (right == kMinusOne) return 0;
                           return right == 0 ? left : asSigned(left) % asSigned(right);
  case RemainderUnsigned:  return right == 0 ? left : left % right;
  case MinSigned:          return std::min(asSigned(left), asSigned(right));
  case MinUnsigned:        return std::min(left, right);
  case MaxSigned:          return std::max(asSigned(left), asSigned(right));
  case MaxUnsigned:        return std::max(left, right);
  case And:                return left & right;
  case Or:                 return left | right;
  case Xor:                return left ^ right;
  case ShiftLeft:          return right < kBits ? Wide{left} << right : 0;
  case ShiftRightSigned:   return asSigned(left) >> std::min<T>(right, kBits - 1);
  case ShiftRightUnsigned: return right < kBits ? left >> right : 0;
  default:                 __builtin_unreachable();
  }
  // clang-format on
}

template <Opcode opcode, std::floating_point T>
constexpr T binary(T left, T right) {
  using enum Opcode;
  using Bits = std::conditional_t<sizeof(T) == sizeof(uint32_t), uint32_t, uint64_t>;
  // Where the two are equal or one is NaN, each order picks another, and their bits settle it: a
  // NaN stays one under an "or", and of two zeros the negative one wins.
  auto minimum = [](T first, T second) {
    return std::bit_cast<T>(std::bit_cast<Bits>(first < second ? first : second) |
                            std::bit_cast<Bits>(second < first ? second : first));
  };

  // clang-format off
  switch (opcode) {
  case Add:          return left + right;
  case Subtract:     return left - right;
  case Multiply:     return left * right;
  case DivideSigned: return left / right;
  case MinSigned:    return minimum(left, right);
  case MaxSigned:    return -minimum(-left, -right);
  default:           __builtin_unreachable();
  }
  // clang-format on
}

template <Opcode opcode, typename T>
constexpr bool compare(T left, T right) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
  case Equal:             return left == right;
  case NotEqual:          return left != right;
  case LessSigned:        return asSigned(left) < asSigned(right);
  case LessUnsigned:      return left < right;
  case LessEqualSigned:   return asSigned(left) <= asSigned(right);
  case LessEqualUnsigned: return left <= right;
  default:                __builtin_unreachable();
  }
  // clang-format on
}

template <Opcode opcode, typename T>
T unary(T value) {
  if constexpr (opcode == Opcode::CountLeadingZeros)
    return std::countl_zero(value);
  else if constexpr (opcode == Opcode::CountOnes)
    return std::popcount(value);
  else if constexpr (opcode == Opcode::SquareRoot)
    return std::sqrt(value);
  else if constexpr (opcode == Opcode::Floor)
    return std::floor(value);
  else
    return std::rint(value);
}

/// Both types have the sign that the conversion is to see.
template <typename To, typename From>
constexpr To convert(From value) {
  if constexpr (std::floating_point<From> && std::integral<To>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max()))
      return Limits::max();
    if (!(value > static_cast<From>(Limits::min())))
      return std::isnan(value) ? 0 : Limits::min();
  }
  return static_cast<To>(value);
}

} // namespace tegula::runtime::lane
