// Complex ops. An error is the radius of a disc. Libraries disagree on what follows from a part
// that is not finite, so such a result is unknown.
#include "compiler/verify/reference/scalar_ops.h"

#include <complex>

using namespace mlir;

namespace tegula::reference {
namespace {

using Complex = std::complex<long double>;
using Unary = Complex (*)(const Complex &);
using Binary = Complex (*)(const Complex &, const Complex &);

// In units of the last place of the result's magnitude.
constexpr int kArithmetic = 2;
constexpr int kFunction = 8;

Complex valueOf(const Number &number) {
  return {number.real, number.imaginary};
}

/// How far `function` moves within the error of `z`. The four ways also cross any branch cut.
template <typename Function>
double reachOf(Function function, const Number &z, const Complex &centre) {
  if (z.error == 0 || z.error == kUnknown)
    return z.error;
  double reach = 0;
  for (Complex way : {Complex(1, 0), Complex(-1, 0), Complex(0, 1), Complex(0, -1)}) {
    auto moved =
        static_cast<double>(std::abs(function(valueOf(z) + way * Complex(z.error)) - centre));
    reach = std::isnan(moved) ? kUnknown : std::max(reach, moved);
  }
  return reach;
}

Number resultOf(const ScalarOp &op, const Complex &exact, double error, double ulps) {
  const FloatFormat &format = op.to.format();
  Number number{format.round(static_cast<double>(exact.real())),
                format.round(static_cast<double>(exact.imag()))};
  double magnitude = number.magnitude();
  double own = format.result(magnitude, 0, ulps, op.model).error;
  if (op.to.bits() < 32)
    own += 2 * format.unit() * magnitude;
  number.error =
      magnitude + error < format.largest() / 2 ? joinErrors(op.model, error, own) : kUnknown;
  return number;
}

/// A function's ends say little once the error is large enough to hold a pole or a period.
double doubtNearPoles(double reach, const Complex &exact) {
  return reach > std::max<long double>(std::abs(exact), 1) / 4 ? kUnknown : reach;
}

template <Unary Function>
ScalarFunction unary(const ScalarOp &op) {
  return lanewise([op](const Number &z) {
    Complex exact = Function(valueOf(z));
    double reach = doubtNearPoles(reachOf(Function, z, exact), exact);
    return resultOf(op, exact, std::isfinite(z.magnitude()) ? reach : kUnknown, kFunction);
  });
}

Number applyBinary(const ScalarOp &op, Binary function, const Number &z, const Number &w,
                   double ulps) {
  Complex exact = function(valueOf(z), valueOf(w));
  double reach = joinErrors(
      op.model, reachOf([&](const Complex &end) { return function(end, valueOf(w)); }, z, exact),
      reachOf([&](const Complex &end) { return function(valueOf(z), end); }, w, exact));
  if (ulps > kArithmetic)
    reach = doubtNearPoles(reach, exact);
  return resultOf(op, exact, std::isfinite(z.magnitude() + w.magnitude()) ? reach : kUnknown, ulps);
}

template <Binary Function, int Ulps>
ScalarFunction binary(const ScalarOp &op) {
  return lanewise(
      [op](const Number &z, const Number &w) { return applyBinary(op, Function, z, w, Ulps); });
}

Complex add(const Complex &z, const Complex &w) {
  return z + w;
}
Complex subtract(const Complex &z, const Complex &w) {
  return z - w;
}
Complex multiply(const Complex &z, const Complex &w) {
  return z * w;
}
Complex divide(const Complex &z, const Complex &w) {
  return z / w;
}
Complex raise(const Complex &z, const Complex &w) {
  return w == Complex(0) ? 1 : std::exp(w * std::log(z));
}

Complex magnitude(const Complex &z) {
  return std::abs(z);
}
Complex angle(const Complex &z) {
  return std::arg(z);
}
Complex direction(const Complex &z) {
  return z == Complex(0) ? z : z / std::abs(z);
}
Complex reciprocalRoot(const Complex &z) {
  return Complex(1) / std::sqrt(z);
}

// Near zero these two are written so that nothing cancels.
Complex expMinusOne(const Complex &z) {
  return std::abs(z) < 1 ? 2.0L * std::sinh(z / 2.0L) * std::exp(z / 2.0L) : std::exp(z) - 1.0L;
}
Complex logOfOnePlus(const Complex &z) {
  return std::abs(z) < 0.5 ? 2.0L * std::atanh(z / (z + 2.0L)) : std::log(z + 1.0L);
}

/// The rounding of the logarithm is an error in the exponent.
ScalarFunction power(const ScalarOp &op) {
  return lanewise([op](const Number &z, Number w) {
    w.real += static_cast<double>(w.integer);
    auto exponent = static_cast<double>(std::abs(valueOf(w) * std::log(valueOf(z))));
    return applyBinary(op, raise, z, w, kFunction * (1 + (std::isfinite(exponent) ? exponent : 0)));
  });
}

/// -i log((x + i y) / sqrt(x^2 + y^2)), with the rounding of each step, since the sums can cancel.
ScalarFunction angleOfPair(const ScalarOp &op) {
  return lanewise([op](const Number &y, const Number &x) {
    auto apply = [&](Binary function, const Number &z, const Number &w) {
      return applyBinary(op, function, z, w, kFunction);
    };
    Number squares = apply(add, apply(multiply, x, x), apply(multiply, y, y));
    Number turned = apply(add, x, {-y.imaginary, y.real, 0, y.error});
    Number ratio =
        apply([](const Complex &z, const Complex &w) { return z / std::sqrt(w); }, turned, squares);
    return apply([](const Complex &z, const Complex &w) { return w * std::log(z); }, ratio,
                 {0, -1});
  });
}

template <int Real, int Imaginary>
ScalarFunction flipSigns(const ScalarOp &) {
  return lanewise(
      [](const Number &z) { return Number{Real * z.real, Imaginary * z.imaginary, 0, z.error}; });
}

template <double Number::*Part>
ScalarFunction part(const ScalarOp &) {
  return lanewise([](const Number &z) { return Number::ofReal(z.*Part, z.error); });
}

ScalarFunction create(const ScalarOp &) {
  return lanewise([](const Number &x, const Number &y) {
    return Number{x.real, y.real, 0, std::hypot(x.error, y.error)};
  });
}

template <bool IfEqual>
ScalarFunction compare(const ScalarOp &op) {
  return lanewise([type = op.from](const Number &z, const Number &w) {
    double error = z.error + w.error;
    return truth((valueOf(z) == valueOf(w)) == IfEqual, error != 0 && type.distance(z, w) <= error);
  });
}

} // namespace

ScalarRules complexRules() {
  return {
      {"complex.abs", unary<magnitude>},
      {"complex.add", binary<add, kArithmetic>},
      {"complex.angle", unary<angle>},
      {"complex.atan2", angleOfPair},
      {"complex.conj", flipSigns<1, -1>},
      {"complex.cos", unary<std::cos>},
      {"complex.create", create},
      {"complex.div", binary<divide, kFunction>},
      {"complex.eq", compare<true>},
      {"complex.exp", unary<std::exp>},
      {"complex.expm1", unary<expMinusOne>},
      {"complex.im", part<&Number::imaginary>},
      {"complex.log", unary<std::log>},
      {"complex.log1p", unary<logOfOnePlus>},
      {"complex.mul", binary<multiply, kArithmetic>},
      {"complex.neg", flipSigns<-1, -1>},
      {"complex.neq", compare<false>},
      {"complex.pow", power},
      {"complex.powi", power},
      {"complex.re", part<&Number::real>},
      {"complex.rsqrt", unary<reciprocalRoot>},
      {"complex.sign", unary<direction>},
      {"complex.sin", unary<std::sin>},
      {"complex.sqrt", unary<std::sqrt>},
      {"complex.sub", binary<subtract, kArithmetic>},
      {"complex.tan", unary<std::tan>},
      {"complex.tanh", unary<std::tanh>},
  };
}

} // namespace tegula::reference
