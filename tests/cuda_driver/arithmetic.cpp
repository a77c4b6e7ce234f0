// The instructions that only compute.
#include "tests/cuda_driver/warp.h"

#include <algorithm>
#include <cmath>

namespace tegula::emulator {
namespace {

using enum Opcode;
using Wide = __int128;

/// To the nearest, ties to even.
uint64_t halfBitsOf(double number) {
  uint64_t sign = std::signbit(number) ? 0x8000 : 0;
  double magnitude = std::abs(number);
  if (std::isnan(number))
    return 0x7fff;
  if (magnitude >= 65520)
    return sign | 0x7c00;
  int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
  auto units = static_cast<uint64_t>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | ((static_cast<uint64_t>(exponent + 14) << 10) + units);
}

uint64_t bfloatBitsOf(uint32_t single) {
  if (std::isnan(std::bit_cast<float>(single)))
    return 0x7fff;
  return (single + 0x7fff + (single >> 16 & 1)) >> 16;
}

/// As wrong as the instruction may be, by 2 units in the last place, but exact for whole exponents.
uint32_t approximateExp2(uint32_t bits) {
  auto exponent = std::bit_cast<float>(bits);
  auto power = static_cast<float>(std::exp2(static_cast<double>(exponent)));
  if (power < 0x1p-126F)
    return 0;
  bool isExact = !std::isfinite(power) || std::nearbyint(exponent) == exponent;
  return std::bit_cast<uint32_t>(power) + (isExact ? 0 : (bits & 1) * 4 - 2);
}

/// As wrong as the instruction may be: a unit in the last place, but exact for powers of two.
uint32_t approximateReciprocal(uint32_t bits) {
  auto flush = [](float x) { return std::fabs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; };
  float reciprocal = flush(1 / flush(std::bit_cast<float>(bits)));
  bool isExact = !std::isnormal(reciprocal) || (bits & 0x7fffff) == 0;
  return std::bit_cast<uint32_t>(reciprocal) + (isExact ? 0 : (bits & 1) * 2 - 1);
}

uint64_t bitsOf(double number, Type type) {
  if (type.bits == 64)
    return std::bit_cast<uint64_t>(number);
  return type.bits == 32 ? std::bit_cast<uint32_t>(static_cast<float>(number)) : halfBitsOf(number);
}

/// One instruction on the lanes of a mask.
class Computation {
public:
  Computation(const Instruction &instruction, Warp &warp, Mask mask)
      : instruction_(instruction), slots_(warp.slots), mask_(mask), type_(instruction.types.at(0)) {
  }

  void run() {
    if (instruction_.opcode == Mov)
      move();
    else if (instruction_.opcode == Selp)
      compute([](uint64_t x, uint64_t y, uint64_t condition) { return condition & 1 ? x : y; });
    else if (instruction_.opcode == Cvt)
      convert();
    else if (instruction_.opcode == Setp)
      compare();
    else if (type_.isFloat())
      runOnFloats();
    else
      runOnIntegers();
  }

private:
  [[nodiscard]] const Lanes &source(size_t number) const {
    return slots_[number < instruction_.sources.size() ? instruction_.sources[number] : kSinkSlot];
  }

  template <typename Function>
  void compute(Function function) {
    Lanes &result = slots_[instruction_.results.at(0)];
    const Lanes &x = source(0);
    const Lanes &y = source(1);
    const Lanes &z = source(2);
    forEachLane(mask_, [&](unsigned lane) { result[lane] = function(x[lane], y[lane], z[lane]); });
  }

  /// The first two operands come extended as the type says.
  template <typename Function>
  void onIntegers(Function function) {
    compute([=, type = type_](uint64_t x, uint64_t y, uint64_t z) {
      return function(extend(x, type), extend(y, type), z);
    });
  }

  /// An f64 has so many more bits that a sum, product, quotient or root in it rounds right again.
  template <typename Function>
  void onFloats(Function function) {
    compute([=, type = type_](uint64_t x, uint64_t y, uint64_t) {
      return bitsOf(function(floatFrom(x, type), floatFrom(y, type)), type);
    });
  }

  [[noreturn]] static void refuse() { throw Fault("the emulator lacks this form"); }

  /// Between one slot and a vector of parts, either way.
  void move() {
    const std::vector<Slot> &results = instruction_.results;
    const std::vector<Slot> &sources = instruction_.sources;
    unsigned partBits = type_.bits / std::max(results.size(), sources.size());
    forEachLane(mask_, [&](unsigned lane) {
      uint64_t whole = 0;
      for (size_t part = 0; part < sources.size(); ++part)
        whole |= lowBits(slots_[sources[part]][lane], type_.bits / sources.size())
                 << part * partBits;
      for (size_t part = 0; part < results.size(); ++part)
        slots_[results[part]][lane] = whole >> part * partBits;
    });
  }

  [[nodiscard]] Wide numberOf(uint64_t extended) const {
    return type_.isSigned() ? Wide{static_cast<int64_t>(extended)} : Wide{extended};
  }

  void multiply() {
    unsigned shift = instruction_.has("hi") ? type_.bits : 0;
    uint64_t adds = instruction_.opcode == Mad ? 1 : 0;
    if (shift == 0)
      return onIntegers([=](uint64_t x, uint64_t y, uint64_t z) { return x * y + adds * z; });
    onIntegers([&](uint64_t x, uint64_t y, uint64_t z) {
      auto product = static_cast<unsigned __int128>(numberOf(x)) * numberOf(y);
      return static_cast<uint64_t>(product >> shift) + adds * z;
    });
  }

  void addWithCarry() {
    bool subtracts = instruction_.opcode == Sub || instruction_.opcode == SubWithBorrow;
    bool takesCarry = instruction_.opcode == AddWithCarry || instruction_.opcode == SubWithBorrow;
    forEachLane(mask_, [&](unsigned lane) {
      Wide left = lowBits(source(0)[lane], type_.bits);
      Wide right =
          Wide{lowBits(source(1)[lane], type_.bits)} + (takesCarry ? slots_[kCarrySlot][lane] : 0);
      Wide exact = subtracts ? left - right : left + right;
      slots_[instruction_.results[0]][lane] = exact;
      if (instruction_.has("cc"))
        slots_[kCarrySlot][lane] = exact >> type_.bits != 0;
    });
  }

  void runOnIntegers() {
    unsigned bits = type_.bits;
    switch (instruction_.opcode) {
    case Add:
    case Sub:
      if (instruction_.has("cc"))
        return addWithCarry();
      if (instruction_.opcode == Add)
        return compute([](uint64_t x, uint64_t y, uint64_t) { return x + y; });
      return compute([](uint64_t x, uint64_t y, uint64_t) { return x - y; });
    case AddWithCarry:
    case SubWithBorrow:
      return addWithCarry();
    case Mul:
    case Mad:
      return multiply();
    case Div:
    case Rem:
      // A GPU does not trap on a division by zero.
      return onIntegers([&](uint64_t x, uint64_t y, uint64_t) -> uint64_t {
        if (y == 0)
          return UINT64_MAX;
        return instruction_.opcode == Div ? numberOf(x) / numberOf(y) : numberOf(x) % numberOf(y);
      });
    case Min:
    case Max:
      return onIntegers([&](uint64_t x, uint64_t y, uint64_t) {
        return (numberOf(x) < numberOf(y)) == (instruction_.opcode == Min) ? x : y;
      });
    case Abs:
      return onIntegers([&](uint64_t x, uint64_t, uint64_t) { return numberOf(x) < 0 ? -x : x; });
    case Neg:
      return compute([](uint64_t x, uint64_t, uint64_t) { return -x; });
    case Shl:
      return compute([=](uint64_t x, uint64_t y, uint64_t) {
        return lowBits(y, 32) >= bits ? 0 : x << lowBits(y, 32);
      });
    case Shr:
      return compute([&](uint64_t x, uint64_t y, uint64_t) -> uint64_t {
        return numberOf(extend(x, type_)) >> std::min<uint64_t>(lowBits(y, 32), bits);
      });
    default:
      return runOnBits();
    }
  }

  void runOnBits() {
    unsigned bits = type_.bits;
    switch (instruction_.opcode) {
    case And:
      return compute([](uint64_t x, uint64_t y, uint64_t) { return x & y; });
    case Or:
      return compute([](uint64_t x, uint64_t y, uint64_t) { return x | y; });
    case Xor:
      return compute([](uint64_t x, uint64_t y, uint64_t) { return x ^ y; });
    case Not:
      return compute([](uint64_t x, uint64_t, uint64_t) { return ~x; });
    case Popc:
      return onIntegers([](uint64_t x, uint64_t, uint64_t) { return std::popcount(x); });
    case Clz:
      return onIntegers([=](uint64_t x, uint64_t, uint64_t) { return bits - std::bit_width(x); });
    case Brev:
      return compute(
          [=](uint64_t x, uint64_t, uint64_t) { return __builtin_bitreverse64(x) >> (64 - bits); });
    case Szext:
      return compute([&](uint64_t x, uint64_t count, uint64_t) {
        count = instruction_.has("wrap") ? count % 32 : std::min<uint64_t>(lowBits(count, 32), 32);
        return count == 0 ? 0 : extend(x, {type_.kind, static_cast<unsigned>(count)});
      });
    case Bfe:
      return onIntegers([&](uint64_t x, uint64_t first, uint64_t count) -> uint64_t {
        auto field = static_cast<uint64_t>(numberOf(x) >> std::min<uint64_t>(first % 256, bits));
        auto length = static_cast<unsigned>(std::min<uint64_t>(count % 256, bits));
        return length == 0 ? 0 : extend(field, {type_.kind, length});
      });
    case Bfi:
      return insertBits();
    case Shf:
      return funnelShift();
    case Prmt:
      return permuteBytes();
    case Dp2a:
    case Dp4a:
      return addDotProduct();
    default:
      refuse();
    }
  }

  /// Of four bytes and four bytes, or of two halves and the lower or upper two bytes.
  void addDotProduct() {
    unsigned count = instruction_.opcode == Dp4a ? 4 : 2;
    unsigned skipped = instruction_.has("hi") ? 2 : 0;
    Type left{type_.kind, 32 / count};
    Type right{instruction_.types.at(1).kind, 8};
    compute([=](uint64_t x, uint64_t y, uint64_t sum) {
      for (unsigned part = 0; part < count; ++part)
        sum += extend(x >> part * left.bits, left) * extend(y >> (skipped + part) * 8, right);
      return sum;
    });
  }

  void insertBits() {
    forEachLane(mask_, [&](unsigned lane) {
      uint64_t first = std::min<uint64_t>(source(2)[lane] % 256, 64);
      auto field = static_cast<uint64_t>(Wide{lowBits(UINT64_MAX, source(3)[lane] % 256)} << first);
      auto moved = static_cast<uint64_t>(Wide{source(0)[lane]} << first);
      slots_[instruction_.results[0]][lane] = (source(1)[lane] & ~field) | (moved & field);
    });
  }

  void funnelShift() {
    onIntegers([&](uint64_t low, uint64_t high, uint64_t count) {
      count = instruction_.has("wrap") ? count % 32 : std::min<uint64_t>(lowBits(count, 32), 32);
      uint64_t both = high << 32 | low;
      return instruction_.has("l") ? both << count >> 32 : both >> count;
    });
  }

  /// Each nibble of the third operand picks a byte, or with its top bit that byte's sign.
  void permuteBytes() {
    onIntegers([](uint64_t low, uint64_t high, uint64_t choices) {
      uint64_t result = 0;
      for (unsigned place = 0; place < 4; ++place, choices >>= 4) {
        uint64_t byte = (high << 32 | low) >> 8 * (choices & 7) & 0xff;
        result |= (choices & 8 ? (byte >> 7) * 0xff : byte) << 8 * place;
      }
      return result;
    });
  }

  void runOnFloats() {
    uint64_t sign = uint64_t{1} << (type_.bits - 1);
    switch (instruction_.opcode) {
    case Add:
      return onFloats([](double x, double y) { return x + y; });
    case Sub:
      return onFloats([](double x, double y) { return x - y; });
    case Mul:
      return onFloats([](double x, double y) { return x * y; });
    case Div:
      return onFloats([](double x, double y) { return x / y; });
    case Rcp:
      if (instruction_.has("approx"))
        return compute([](uint32_t x, uint64_t, uint64_t) { return approximateReciprocal(x); });
      return onFloats([](double x, double) { return 1 / x; });
    case Sqrt:
      return onFloats([](double x, double) { return std::sqrt(x); });
    case Ex2:
      return compute([](uint32_t x, uint64_t, uint64_t) { return approximateExp2(x); });
    case Fma:
      return multiplyAndAdd();
    case Min:
    case Max:
      return chooseExtremum();
    case Abs:
      return compute([=](uint64_t x, uint64_t, uint64_t) { return x & ~sign; });
    case Neg:
      return compute([=](uint64_t x, uint64_t, uint64_t) { return x ^ sign; });
    case CopySign:
      return compute([=](uint64_t x, uint64_t y, uint64_t) { return (x & sign) | (y & ~sign); });
    default:
      refuse();
    }
  }

  void multiplyAndAdd() {
    if (type_.bits == 32)
      return compute([](uint32_t x, uint32_t y, uint32_t z) {
        return std::bit_cast<uint32_t>(
            std::fma(std::bit_cast<float>(x), std::bit_cast<float>(y), std::bit_cast<float>(z)));
      });
    compute([type = type_](uint64_t x, uint64_t y, uint64_t z) {
      return bitsOf(std::fma(floatFrom(x, type), floatFrom(y, type), floatFrom(z, type)), type);
    });
  }

  void chooseExtremum() {
    bool passesNaN = instruction_.has("NaN");
    bool isMinimum = instruction_.opcode == Min;
    onFloats([=](double x, double y) {
      if (std::isnan(x) || std::isnan(y))
        return std::isnan(x) == passesNaN ? x : y;
      bool isLess = x == y ? std::signbit(x) : x < y;
      return isLess == isMinimum ? x : y;
    });
  }

  /// A relation is the set of the outcomes for which it holds.
  void compare() {
    enum : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
    static const std::map<std::string_view, unsigned> kRelations = {
        {"eq", kEqual},     {"ne", kLess | kGreater},         {"lt", kLess}, {"le", kLess | kEqual},
        {"gt", kGreater},   {"ge", kGreater | kEqual},        {"lo", kLess}, {"hi", kGreater},
        {"na", kUnordered}, {"nu", kLess | kEqual | kGreater}};
    const std::string &name = instruction_.modifiers.at(0);
    unsigned relation =
        kRelations.at(std::string_view(name).substr(0, 2)) | (name.back() == 'u' ? kUnordered : 0);
    auto holds = [=](auto x, auto y) -> uint64_t {
      return (relation & (x < y ? kLess : x == y ? kEqual : x > y ? kGreater : kUnordered)) != 0;
    };

    if (!type_.isFloat())
      return onIntegers(
          [&](uint64_t x, uint64_t y, uint64_t) { return holds(numberOf(x), numberOf(y)); });
    compute([&](uint64_t x, uint64_t y, uint64_t) {
      return holds(floatFrom(x, type_), floatFrom(y, type_));
    });
  }

  void convert() {
    Type to = type_;
    Type from = instruction_.types.at(1);
    if (to.kind == Type::Kind::Tf32)
      return compute([](uint32_t x, uint64_t, uint64_t) -> uint64_t {
        return std::isnan(std::bit_cast<float>(x)) ? 0x7fffe000 : (x + 0x1000) & 0xffffe000;
      });
    if (to.kind == Type::Kind::BFloatPair)
      return compute([](uint32_t upper, uint32_t lower, uint64_t) {
        return bfloatBitsOf(upper) << 16 | bfloatBitsOf(lower);
      });
    if (to.kind == Type::Kind::HalfPair)
      return compute([=](uint64_t upper, uint64_t lower, uint64_t) {
        return halfBitsOf(floatFrom(upper, from)) << 16 | halfBitsOf(floatFrom(lower, from));
      });
    if (from.isFloat())
      return convertFloat(from);
    if (!to.isFloat())
      return compute([=](uint64_t x, uint64_t, uint64_t) { return extend(extend(x, from), to); });

    // Straight to an f32, since an f64 would round twice.
    compute([=](uint64_t x, uint64_t, uint64_t) {
      auto round = [&](auto number) {
        return bitsOf(to.bits == 32 ? static_cast<float>(number) : static_cast<double>(number), to);
      };
      return from.isSigned() ? round(static_cast<int64_t>(extend(x, from)))
                             : round(extend(x, from));
    });
  }

  /// To an integer it saturates, and a NaN gives zero.
  void convertFloat(Type from) {
    using Rounding = double (*)(double);
    Rounding round = instruction_.has("rni")   ? static_cast<Rounding>(std::nearbyint)
                     : instruction_.has("rzi") ? static_cast<Rounding>(std::trunc)
                     : instruction_.has("rmi") ? static_cast<Rounding>(std::floor)
                     : instruction_.has("rpi") ? static_cast<Rounding>(std::ceil)
                                               : [](double x) { return x; };
    compute([&](uint64_t x, uint64_t, uint64_t) -> uint64_t {
      double number = round(floatFrom(x, from));
      if (type_.isFloat())
        return bitsOf(number, type_);
      Wide end = Wide{1} << (type_.isSigned() ? type_.bits - 1 : type_.bits);
      auto whole = std::isnan(number) ? 0 : static_cast<Wide>(std::clamp(number, -0x1p65, 0x1p65));
      return std::clamp(whole, type_.isSigned() ? -end : 0, end - 1);
    });
  }

  const Instruction &instruction_;
  std::vector<Lanes> &slots_;
  Mask mask_;
  Type type_;
};

} // namespace

double floatFrom(uint64_t bits, Type type) {
  if (type.bits == 64)
    return std::bit_cast<double>(bits);
  if (type.kind == Type::Kind::Tf32)
    bits &= 0xffffe000;
  if (type.bits == 32 || type.kind == Type::Kind::BFloat)
    return std::bit_cast<float>(static_cast<uint32_t>(bits << (32 - type.bits)));

  int exponent = static_cast<int>(bits >> 10 & 31);
  auto fraction = static_cast<double>(bits & 1023);
  double magnitude =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31)
    magnitude = fraction == 0 ? INFINITY : NAN;
  return bits & 0x8000 ? -magnitude : magnitude;
}

void runArithmetic(const Instruction &instruction, Warp &warp, Mask mask) {
  Computation(instruction, warp, mask).run();
}

} // namespace tegula::emulator
