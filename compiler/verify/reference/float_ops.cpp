// Ops on real floats. An op learns how far an operand's error reaches by trying both of its ends.
#include "compiler/verify/reference/scalar_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::reference {
namespace {

// How many units in the last place an op may be off.
/// The result is a number of the type, or the one nearest to its operand.
constexpr int kExact = 0;
/// Rounded correctly, or not at all where it is fused with the next op.
constexpr int kBasic = 1;
/// A division may be a multiplication by the reciprocal.
constexpr int kDivision = 2;
/// The four that docs/numerics.md allows, and two for the C library.
constexpr int kFunction = 6;

using Unary = double (*)(double);
using Binary = double (*)(double, double);

/// How far `function`, whose value is `centre`, moves within the error of `x`.
template <typename Function>
double reachOf(Function function, const Number &x, double centre) {
  if (x.error == 0 || x.error == kUnknown)
    return x.error;
  return std::max(gap(function(x.real - x.error), centre), gap(function(x.real + x.error), centre));
}

double reachOf(Binary function, const Number &x, const Number &y, double centre, ErrorModel model) {
  return joinErrors(model, reachOf([&](double end) { return function(end, y.real); }, x, centre),
                    reachOf([&](double end) { return function(x.real, end); }, y, centre));
}

bool mayBeZero(const Number &x) {
  return x.error != 0 && std::abs(x.real) <= x.error;
}

template <Unary Function, int Ulps = kFunction>
ScalarFunction unary(const ScalarOp &op) {
  return lanewise([format = &op.to.format(), model = op.model](const Number &x) {
    double exact = Function(x.real);
    return format->result(exact, reachOf(Function, x, exact), Ulps, model);
  });
}

/// The ends of a range say nothing about a function that has a period or a pole between them.
template <Unary Function>
ScalarFunction periodic(const ScalarOp &op) {
  return lanewise([format = &op.to.format(), model = op.model](const Number &x) {
    double exact = Function(x.real);
    double reach = reachOf(Function, x, exact);
    bool isLost = x.error > 0.5 || reach > (1 + std::abs(exact)) / 2;
    return format->result(exact, isLost ? kUnknown : reach, kFunction, model);
  });
}

/// For an op that neither rounds nor stretches.
template <Unary Function>
ScalarFunction signOnly(const ScalarOp &op) {
  return lanewise([format = &op.to.format()](const Number &x) {
    return Number::ofReal(format->round(Function(x.real)), x.error);
  });
}

using Singularity = bool (*)(const Number &x, const Number &y);

template <Binary Function, int Ulps, Singularity IsNear = nullptr>
ScalarFunction binary(const ScalarOp &op) {
  return lanewise([format = &op.to.format(), model = op.model](const Number &x, const Number &y) {
    double exact = Function(x.real, y.real);
    double reach = reachOf(Function, x, y, exact, model);
    if constexpr (IsNear != nullptr)
      reach = IsNear(x, y) ? kUnknown : reach;
    return format->result(exact, reach, Ulps, model);
  });
}

bool dividesByZero(const Number &, const Number &y) {
  return mayBeZero(y);
}
bool raisesZero(const Number &x, const Number &y) {
  return mayBeZero(x) && y.real <= y.error;
}
bool circlesZero(const Number &y, const Number &x) {
  return std::hypot(x.real, y.real) < 2 * (x.error + y.error);
}
bool wrapsAround(const Number &x, const Number &y) {
  return 4 * (x.error + y.error * (1 + std::abs(x.real / y.real))) > std::abs(y.real);
}

Number add(const FloatFormat &format, const Number &x, double y, double yError, ErrorModel model) {
  double exact = x.real + y;
  double error = joinErrors(model, x.error, yError);
  bool isSettled = !std::isfinite(exact) && error < kUnknown;
  return format.result(exact, isSettled ? 0 : error, kBasic, model);
}

template <int Sign>
ScalarFunction addSigned(const ScalarOp &op) {
  return lanewise([format = &op.to.format(), model = op.model](const Number &x, const Number &y) {
    return add(*format, x, Sign * y.real, y.error, model);
  });
}

Number multiply(const FloatFormat &format, const Number &x, const Number &y, ErrorModel model) {
  double exact = x.real * y.real;
  if (x.error == 0 && y.error == 0)
    return format.result(exact, 0, kBasic, model);
  double error =
      std::isfinite(exact)
          ? joinErrors(model, std::abs(x.real) * y.error, (std::abs(y.real) + y.error) * x.error)
          : reachOf([](double a, double b) { return a * b; }, x, y, exact, model);
  return format.result(exact, x.error + y.error == kUnknown ? kUnknown : error, kBasic, model);
}

ScalarFunction multiply(const ScalarOp &op) {
  return lanewise([format = &op.to.format(), model = op.model](const Number &x, const Number &y) {
    return multiply(*format, x, y, model);
  });
}

/// A narrow one is done in f32, so only its sum is rounded to the type.
ScalarFunction multiplyAdd(const ScalarOp &op) {
  Element working = op.to.bits() < 32 ? Element(Float32Type::get(op.op->getContext())) : op.to;
  return lanewise(
      [working, type = op.to, model = op.model](const Number &x, const Number &y, const Number &z) {
        Number product = multiply(working.format(), x, y, model);
        if (!std::isfinite(product.real) && std::isfinite(x.real) && std::isfinite(y.real))
          product.error = kUnknown;
        return add(type.format(), product, z.real, z.error, model);
      });
}

double maximum(double x, double y) {
  if (std::isnan(x) || std::isnan(y))
    return x + y;
  return x > y || (x == y && std::signbit(y)) ? x : y;
}
double minimum(double x, double y) {
  return -maximum(-x, -y);
}

/// `Function` grows with each of its operands, and gives one of them.
template <Binary Function>
Number pick(const Number &x, const Number &y) {
  double value = Function(x.real, y.real);
  double error = x.error + y.error;
  if (error != 0 && error != kUnknown)
    error = std::max(gap(Function(x.real - x.error, y.real - y.error), value),
                     gap(Function(x.real + x.error, y.real + y.error), value));
  return Number::ofReal(value, error);
}

template <Binary Function>
ScalarFunction extreme(const ScalarOp &) {
  return lanewise([](const Number &x, const Number &y) { return pick<Function>(x, y); });
}

ScalarFunction clamp(const ScalarOp &) {
  return lanewise([](const Number &x, const Number &low, const Number &high) {
    return pick<minimum>(pick<maximum>(x, low), high);
  });
}

/// The sign of a NaN is anyone's choice.
ScalarFunction copySign(const ScalarOp &op) {
  return lanewise([type = op.to](const Number &x, const Number &y) {
    Number result = Number::ofReal(type.format().round(std::copysign(x.real, y.real)), x.error);
    bool isOpen = mayBeZero(y) || y.error == kUnknown || std::isnan(y.real);
    return isOpen ? type.either(result, Number::ofReal(-result.real, x.error)) : result;
  });
}

/// Repeated squaring doubles the error each time.
ScalarFunction integerPower(const ScalarOp &op) {
  return lanewise([format = &op.to.format(), model = op.model](const Number &x, const Number &y) {
    Number exponent = Number::ofReal(static_cast<double>(y.integer));
    double exact = std::pow(x.real, exponent.real);
    bool isLost = y.error != 0 || raisesZero(x, exponent);
    return format->result(exact, isLost ? kUnknown : reachOf(std::pow, x, exponent, exact, model),
                          kFunction + std::abs(exponent.real), model);
  });
}

ScalarFunction compare(const ScalarOp &op) {
  arith::CmpFPredicate predicate = cast<arith::CmpFOp>(op.op).getPredicate();
  auto holds = [&](double x) {
    return arith::applyCmpPredicate(predicate, APFloat(x), APFloat(0.0));
  };
  std::array<bool, 4> outcomes = {holds(-1), holds(0), holds(1), holds(std::nan(""))};
  bool isOrderFree = outcomes[0] == outcomes[1] && outcomes[1] == outcomes[2];

  // A number equals itself whatever its error, which is how programs ask for NaN.
  return lanewise([=](const Number &x, const Number &y) {
    size_t outcome = std::isunordered(x.real, y.real) ? 3 : (x.real >= y.real) + (x.real > y.real);
    double error = x.error + y.error;
    bool isNearTie = error != 0 && !isOrderFree && &x != &y && std::abs(x.real - y.real) <= error;
    return truth(outcomes[outcome], isNearTie || error == kUnknown);
  });
}

template <bool (*Holds)(double, const FloatFormat &)>
ScalarFunction classify(const ScalarOp &op) {
  return lanewise([format = &op.from.format()](const Number &x) {
    auto holds = [&](double value) { return Holds(value, *format); };
    return truth(holds(x.real), reachOf(holds, x, holds(x.real)) != 0 ||
                                    (mayBeZero(x) && holds(0) != holds(x.real)));
  });
}

bool isNan(double x, const FloatFormat &) {
  return std::isnan(x);
}
bool isInfinite(double x, const FloatFormat &) {
  return std::isinf(x);
}
bool isFinite(double x, const FloatFormat &) {
  return std::isfinite(x);
}
bool isNormal(double x, const FloatFormat &format) {
  return std::isfinite(x) && std::abs(x) >= format.smallestNormal();
}

/// A kernel may leave out a rounding that has the flag `contract`, do it before a scaling, or have
/// it flush a denormal.
ScalarFunction convert(const ScalarOp &op) {
  bool isWidening = isa<arith::ExtFOp>(op.op) && op.to.bits() >= 32;
  auto rounding = dyn_cast<arith::TruncFOp>(op.op);
  bool isOptional = rounding && rounding.getFastmath() == arith::FastMathFlags::contract;
  return lanewise([=, format = &op.to.format(), model = op.model](const Number &x) {
    double step = 2 * format->unit() * std::max(std::abs(x.real), format->smallestNormal());
    if (std::abs(x.real) < std::numeric_limits<float>::min())
      step += std::abs(x.real);
    return isWidening ? x
                      : format->result(x.real, x.error + (isOptional ? step : 0), kExact, model);
  });
}

/// So it may with the rounding that ends an op on narrow floats.
template <ScalarFunction (*Rule)(const ScalarOp &)>
ScalarFunction perhapsUnrounded(const ScalarOp &op) {
  arith::FastMathFlagsAttr flags =
      cast<arith::ArithFastMathInterface>(op.op).getFastMathFlagsAttr();
  if (op.to.bits() >= 32 || !flags || flags.getValue() != arith::FastMathFlags::contract)
    return Rule(op);
  return [rounded = Rule(op), format = &op.to.format(),
          model = op.model](Lanes lanes, const ScalarOperands &operands, Number *result) {
    rounded(lanes, operands, result);
    for (uint16_t lane : lanes)
      if (Number &x = result[lane]; std::isfinite(x.real))
        x.error = joinErrors(model, x.error,
                             format->unit() * std::max(std::abs(x.real), format->smallestNormal()));
  };
}

/// Going through f32 or double rounds a large integer twice.
template <bool IsSigned>
ScalarFunction fromInteger(const ScalarOp &op) {
  return lanewise([from = op.from, to = op.to, model = op.model](const Number &x) {
    constexpr double kLargestInF32 = 0x1p24;
    double value =
        IsSigned ? static_cast<double>(x.integer) : static_cast<double>(from.unsignedOf(x.integer));
    return to.format().result(value, IsSigned ? x.error : unsignedError(from, x),
                              std::abs(value) > kLargestInF32 ? kBasic : kExact, model);
  });
}

/// Out of range the result is undefined, and programs choose another.
template <bool IsSigned>
ScalarFunction toInteger(const ScalarOp &op) {
  double end = std::ldexp(1.0, static_cast<int>(op.to.bits()) - (IsSigned ? 1 : 0));
  return lanewise([end, type = op.to](const Number &x) {
    double whole = std::trunc(x.real);
    if (!(whole >= (IsSigned ? -end : 0) && whole < end))
      return Number::ofInteger(0, kUnknown);
    uint64_t bits = IsSigned ? static_cast<int64_t>(whole) : static_cast<uint64_t>(whole);
    return Number::ofInteger(type.wrap(bits), reachOf(static_cast<Unary>(std::trunc), x, whole));
  });
}

ScalarFunction sineAndCosine(const ScalarOp &op) {
  return op.resultNumber == 0 ? periodic<std::sin>(op) : periodic<std::cos>(op);
}

double negate(double x) {
  return -x;
}
double divide(double x, double y) {
  return x / y;
}
double reciprocalRoot(double x) {
  return 1 / std::sqrt(x);
}

} // namespace

ScalarRules floatRules() {
  return {
      {"arith.addf", addSigned<1>},
      {"arith.cmpf", compare},
      {"arith.divf", perhapsUnrounded<binary<divide, kDivision, dividesByZero>>},
      {"arith.extf", convert},
      {"arith.fptosi", toInteger<true>},
      {"arith.fptoui", toInteger<false>},
      {"arith.maximumf", extreme<maximum>},
      {"arith.maxnumf", extreme<std::fmax>},
      {"arith.minimumf", extreme<minimum>},
      {"arith.minnumf", extreme<std::fmin>},
      {"arith.mulf", multiply},
      {"arith.negf", signOnly<negate>},
      {"arith.remf", binary<std::fmod, kExact, wrapsAround>},
      {"arith.sitofp", fromInteger<true>},
      {"arith.subf", perhapsUnrounded<addSigned<-1>>},
      {"arith.truncf", convert},
      {"arith.uitofp", fromInteger<false>},
      {"math.absf", signOnly<std::fabs>},
      {"math.acos", unary<std::acos>},
      {"math.acosh", unary<std::acosh>},
      {"math.asin", unary<std::asin>},
      {"math.asinh", unary<std::asinh>},
      {"math.atan", unary<std::atan>},
      {"math.atan2", binary<std::atan2, kFunction, circlesZero>},
      {"math.atanh", unary<std::atanh>},
      {"math.cbrt", unary<std::cbrt>},
      {"math.ceil", unary<std::ceil, kExact>},
      {"math.clampf", clamp},
      {"math.copysign", copySign},
      {"math.cos", periodic<std::cos>},
      {"math.cosh", unary<std::cosh>},
      {"math.erf", unary<std::erf>},
      {"math.erfc", unary<std::erfc>},
      {"math.exp", perhapsUnrounded<unary<std::exp>>},
      {"math.exp2", unary<std::exp2>},
      {"math.expm1", unary<std::expm1>},
      {"math.floor", unary<std::floor, kExact>},
      {"math.fma", multiplyAdd},
      {"math.fpowi", integerPower},
      {"math.isfinite", classify<isFinite>},
      {"math.isinf", classify<isInfinite>},
      {"math.isnan", classify<isNan>},
      {"math.isnormal", classify<isNormal>},
      {"math.log", unary<std::log>},
      {"math.log10", unary<std::log10>},
      {"math.log1p", unary<std::log1p>},
      {"math.log2", unary<std::log2>},
      {"math.powf", binary<std::pow, kFunction, raisesZero>},
      {"math.round", unary<std::round, kExact>},
      {"math.roundeven", unary<std::nearbyint, kExact>},
      {"math.rsqrt", unary<reciprocalRoot>},
      {"math.sin", periodic<std::sin>},
      {"math.sincos", sineAndCosine},
      {"math.sinh", unary<std::sinh>},
      {"math.sqrt", unary<std::sqrt, kBasic>},
      {"math.tan", periodic<std::tan>},
      {"math.tanh", unary<std::tanh>},
      {"math.trunc", unary<std::trunc, kExact>},
  };
}

} // namespace tegula::reference
