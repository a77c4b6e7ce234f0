// The host program's integer arithmetic, which is defined for all operands.
#pragma once

#include "format/bytecode.h"

#include <algorithm>

namespace tegula::runtime {

/// The value of one of the opcodes from `Add` to `LessEqualUnsigned`.
constexpr int64_t evaluateBinary(format::Opcode opcode, int64_t left, int64_t right) {
  using enum format::Opcode;
  auto unsignedLeft = static_cast<uint64_t>(left);
  auto unsignedRight = static_cast<uint64_t>(right);
  auto wrap = [](uint64_t value) { return static_cast<int64_t>(value); };

  // clang-format off
  switch (opcode) {
  case Add:                return wrap(unsignedLeft + unsignedRight);
  case Subtract:           return wrap(unsignedLeft - unsignedRight);
  case Multiply:           return wrap(unsignedLeft * unsignedRight);
  case DivideSigned:       if (right == -1) return wrap(0 - unsignedLeft);
                           return right == 0 ? -1 : left / right;
  case DivideUnsigned:     return right == 0 ? -1 : wrap(unsignedLeft / unsignedRight);
  case RemainderSigned:    if (right == -1) return 0;
                           return right == 0 ? left : left % right;
  case RemainderUnsigned:  return right == 0 ? left : wrap(unsignedLeft % unsignedRight);
  case MinSigned:          return std::min(left, right);
  case MinUnsigned:        return wrap(std::min(unsignedLeft, unsignedRight));
  case MaxSigned:          return std::max(left, right);
  case MaxUnsigned:        return wrap(std::max(unsignedLeft, unsignedRight));
  case And:                return left & right;
  case Or:                 return left | right;
  case Xor:                return left ^ right;
  case ShiftLeft:          return unsignedRight < 64 ? wrap(unsignedLeft << unsignedRight) : 0;
  case ShiftRightSigned:   return left >> std::min<uint64_t>(unsignedRight, 63);
  case ShiftRightUnsigned: return unsignedRight < 64 ? wrap(unsignedLeft >> unsignedRight) : 0;
  case Equal:              return left == right;
  case NotEqual:           return left != right;
  case LessSigned:         return left < right;
  case LessUnsigned:       return unsignedLeft < unsignedRight;
  case LessEqualSigned:    return left <= right;
  case LessEqualUnsigned:  return unsignedLeft <= unsignedRight;
  default:                 __builtin_unreachable();
  }
  // clang-format on
}

/// `bits` is from 1 to 64.
constexpr int64_t signExtend(int64_t value, uint32_t bits) {
  return static_cast<int64_t>(static_cast<uint64_t>(value) << (64 - bits)) >> (64 - bits);
}

constexpr int64_t zeroExtend(int64_t value, uint32_t bits) {
  return static_cast<int64_t>(static_cast<uint64_t>(value) << (64 - bits) >> (64 - bits));
}

} // namespace tegula::runtime
