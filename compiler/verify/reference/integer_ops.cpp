// Integer ops. They are exact, but an integer that was made from floats can have an error.
#include "compiler/verify/reference/scalar_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

#include <bit>

using namespace mlir;

namespace tegula::reference {
namespace {

/// Wide enough that no op on integers of 64 bits, signed or not, overflows into what is kept.
using Wide = __int128;
using UnsignedWide = unsigned __int128;

enum class Sign : uint8_t { Signed, Unsigned };
using enum Sign;

Wide valueOf(Sign sign, const Element &type, const Number &x) {
  return sign == Signed ? Wide{x.integer} : Wide{type.unsignedOf(x.integer)};
}

double errorOf(Sign sign, const Element &type, const Number &x) {
  return sign == Signed ? x.error : unsignedError(type, x);
}

/// A truth value is never off by more than one.
Number make(const Element &type, Wide value, double error) {
  return Number::ofInteger(type.wrap(static_cast<uint64_t>(value)),
                           type.bits() == 1 && error != 0 ? 1 : error);
}

/// For an op whose result may jump anywhere once an operand is in doubt.
double unknownUnlessExact(const Number &x, const Number &y) {
  return x.error == 0 && y.error == 0 ? 0 : kUnknown;
}

using Binary = Wide (*)(Wide x, Wide y, unsigned bits);

template <Sign Kind, Binary Function>
ScalarFunction erratic(const ScalarOp &op) {
  return lanewise([from = op.from, to = op.to](const Number &x, const Number &y) {
    return make(to, Function(valueOf(Kind, from, x), valueOf(Kind, from, y), from.bits()),
                unknownUnlessExact(x, y));
  });
}

/// For an op that moves no further than its operands do.
template <Sign Kind, Binary Function>
ScalarFunction steady(const ScalarOp &op) {
  return lanewise([type = op.from](const Number &x, const Number &y) {
    return make(type, Function(valueOf(Kind, type, x), valueOf(Kind, type, y), type.bits()),
                errorOf(Kind, type, x) + errorOf(Kind, type, y));
  });
}

Wide add(Wide x, Wide y, unsigned) {
  return x + y;
}
Wide subtract(Wide x, Wide y, unsigned) {
  return x - y;
}
Wide smaller(Wide x, Wide y, unsigned) {
  return std::min(x, y);
}
Wide larger(Wide x, Wide y, unsigned) {
  return std::max(x, y);
}

/// Dividing by zero is undefined here: programs choose another divisor.
Wide divide(Wide x, Wide y, unsigned) {
  return y == 0 ? 0 : x / y;
}
Wide remainder(Wide x, Wide y, unsigned) {
  return y == 0 ? 0 : x % y;
}
Wide divideDown(Wide x, Wide y, unsigned) {
  return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
}
Wide divideUp(Wide x, Wide y, unsigned bits) {
  return -divideDown(-x, y, bits);
}

Wide product(Wide x, Wide y) {
  return static_cast<Wide>(static_cast<UnsignedWide>(x) * static_cast<UnsignedWide>(y));
}
Wide highHalf(Wide x, Wide y, unsigned bits) {
  return product(x, y) >> bits;
}
Wide carry(Wide x, Wide y, unsigned bits) {
  return (x + y) >> bits;
}
Wide shiftLeft(Wide x, Wide y, unsigned bits) {
  return y < bits ? product(x, Wide{1} << y) : 0;
}

Wide power(Wide base, Wide exponent, unsigned) {
  if (exponent < 0 && base != 1 && base != -1)
    return 0;
  Wide result = 1;
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest >>= 1) {
    result = rest & 1 ? product(result, base) : result;
    base = product(base, base);
  }
  return result;
}

ScalarFunction multiply(const ScalarOp &op) {
  return lanewise([type = op.from](const Number &x, const Number &y) {
    double error = 0;
    if (x.error != 0 || y.error != 0)
      error = std::abs(static_cast<double>(x.integer)) * y.error +
              (std::abs(static_cast<double>(y.integer)) + y.error) * x.error;
    return make(type, product(x.integer, y.integer), std::isnan(error) ? kUnknown : error);
  });
}

template <Sign Kind>
ScalarFunction shiftRight(const ScalarOp &op) {
  return lanewise([type = op.from](const Number &x, const Number &y) {
    constexpr double kLargestError = 0x1p62;
    uint64_t count = std::min<uint64_t>(type.unsignedOf(y.integer), type.bits());
    Wide value = valueOf(Kind, type, x);
    double error = errorOf(Kind, type, x);
    if (y.error != 0 || error > kLargestError)
      return make(type, value >> count, kUnknown);
    auto reach = static_cast<int64_t>(error);
    return make(type, value >> count,
                static_cast<double>(((value + reach) >> count) - ((value - reach) >> count)));
  });
}

/// `and` and `or`, which a `Decisive` operand settles whatever the other is.
template <int64_t Decisive>
ScalarFunction combineBits(const ScalarOp &op) {
  return lanewise([type = op.from](const Number &x, const Number &y) {
    auto decides = [](const Number &bits) { return bits.error == 0 && bits.integer == Decisive; };
    return make(type, Decisive == 0 ? x.integer & y.integer : x.integer | y.integer,
                decides(x) || decides(y) ? 0 : unknownUnlessExact(x, y));
  });
}

/// Flipping no bit, or all but the sign, keeps distances.
ScalarFunction flipBits(const ScalarOp &op) {
  return lanewise([type = op.from](const Number &x, const Number &y) {
    auto keepsDistances = [&](const Number &mask) {
      uint64_t low = type.unsignedOf(-1) >> 1;
      return mask.error == 0 && ((mask.integer & low) == 0 || (mask.integer & low) == low);
    };
    bool isSteady = keepsDistances(x) || keepsDistances(y);
    return make(type, x.integer ^ y.integer,
                isSteady ? x.error + y.error : unknownUnlessExact(x, y));
  });
}

template <Sign Kind>
ScalarFunction convert(const ScalarOp &op) {
  return lanewise([from = op.from, to = op.to](const Number &x) {
    return make(to, valueOf(Kind, from, x), errorOf(Kind, from, x));
  });
}

template <int (*Count)(uint64_t bits, int width)>
ScalarFunction countBits(const ScalarOp &op) {
  return lanewise([type = op.from](const Number &x) {
    return make(type, Count(type.unsignedOf(x.integer), static_cast<int>(type.bits())),
                unknownUnlessExact(x, x));
  });
}

int ones(uint64_t bits, int) {
  return std::popcount(bits);
}
int leadingZeros(uint64_t bits, int width) {
  return std::countl_zero(bits) - (64 - width);
}
int trailingZeros(uint64_t bits, int width) {
  return std::min(std::countr_zero(bits), width);
}

ScalarFunction absolute(const ScalarOp &op) {
  return lanewise([type = op.from](const Number &x) {
    return make(type, x.integer < 0 ? -Wide{x.integer} : x.integer, x.error);
  });
}

ScalarFunction compare(const ScalarOp &op) {
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = cast<arith::CmpIOp>(op.op).getPredicate();
  Sign sign = llvm::is_contained({ult, ule, ugt, uge}, predicate) ? Unsigned : Signed;
  bool ifLess = llvm::is_contained({ne, slt, sle, ult, ule}, predicate);
  bool ifEqual = llvm::is_contained({eq, sle, sge, ule, uge}, predicate);
  bool ifGreater = llvm::is_contained({ne, sgt, sge, ugt, uge}, predicate);

  return lanewise([=, type = op.from](const Number &x, const Number &y) {
    Wide difference = valueOf(sign, type, x) - valueOf(sign, type, y);
    double error = errorOf(sign, type, x) + errorOf(sign, type, y);
    bool ifUnequal = difference < 0 ? ifLess : ifGreater;
    return truth(difference == 0 ? ifEqual : ifUnequal,
                 error != 0 && std::abs(static_cast<double>(difference)) <= error);
  });
}

template <ScalarFunction (*First)(const ScalarOp &), ScalarFunction (*Second)(const ScalarOp &)>
ScalarFunction twoResults(const ScalarOp &op) {
  return op.resultNumber == 0 ? First(op) : Second(op);
}

} // namespace

double unsignedError(const Element &element, const Number &number) {
  if (number.error == 0 || element.bits() == 1)
    return number.error;
  return std::abs(static_cast<double>(number.integer) + 0.5) < number.error ? kUnknown
                                                                            : number.error;
}

ScalarRules integerRules() {
  return {
      {"arith.addi", steady<Signed, add>},
      {"arith.addui_extended", twoResults<steady<Signed, add>, erratic<Unsigned, carry>>},
      {"arith.andi", combineBits<0>},
      {"arith.ceildivsi", erratic<Signed, divideUp>},
      {"arith.ceildivui", erratic<Unsigned, divideUp>},
      {"arith.cmpi", compare},
      {"arith.divsi", erratic<Signed, divide>},
      {"arith.divui", erratic<Unsigned, divide>},
      {"arith.extsi", convert<Signed>},
      {"arith.extui", convert<Unsigned>},
      {"arith.floordivsi", erratic<Signed, divideDown>},
      {"arith.index_cast", convert<Signed>},
      {"arith.index_castui", convert<Unsigned>},
      {"arith.maxsi", steady<Signed, larger>},
      {"arith.maxui", steady<Unsigned, larger>},
      {"arith.minsi", steady<Signed, smaller>},
      {"arith.minui", steady<Unsigned, smaller>},
      {"arith.muli", multiply},
      {"arith.mulsi_extended", twoResults<multiply, erratic<Signed, highHalf>>},
      {"arith.mului_extended", twoResults<multiply, erratic<Unsigned, highHalf>>},
      {"arith.ori", combineBits<-1>},
      {"arith.remsi", erratic<Signed, remainder>},
      {"arith.remui", erratic<Unsigned, remainder>},
      {"arith.shli", erratic<Unsigned, shiftLeft>},
      {"arith.shrsi", shiftRight<Signed>},
      {"arith.shrui", shiftRight<Unsigned>},
      {"arith.subi", steady<Signed, subtract>},
      {"arith.trunci", convert<Signed>},
      {"arith.xori", flipBits},
      {"math.absi", absolute},
      {"math.ctlz", countBits<leadingZeros>},
      {"math.ctpop", countBits<ones>},
      {"math.cttz", countBits<trailingZeros>},
      {"math.ipowi", erratic<Signed, power>},
  };
}

} // namespace tegula::reference
