// The real functions, for f32 and f64 at any vector width.
//
// Nearly all follow one plan. An identity moves the argument into a short interval, such as
// exp(x) = 2^n exp(x - n log 2). A polynomial from coefficients.h gives the value there, and the
// identity is undone. The leading term stays outside the polynomial and is added last, so that the
// rounding errors of the other terms shrink with their size. Special values follow C's Annex F.
#pragma once

#include "compiler/kernel/math/float_pair.h"

#include <numbers>

namespace tegula::formula {

// What the f64 nearest to each constant lacks of it.
constexpr double kLog2Low = 2.3190468138462996e-17;
constexpr double kHalfPiLow = 6.123233995736766e-17;
constexpr double kHalfPi = std::numbers::pi / 2;

// exponents.cpp

/// x = significand * 2^exponent, where the exponent is an integer as wide as x.
struct Normalized {
  Term significand;
  Term exponent;
};

/// Splits a positive, finite x so that the significand is in [lowest, 2 * lowest).
Normalized normalize(Term x, double lowest);

/// 2^exponent, for an integer that is the exponent of a normal float of its width.
Term powerOfTwo(Term exponent);

/// x * 2^exponent for an exponent of up to twice the normal range. It may overflow or be denormal.
Term scaleByPowerOfTwo(Term x, Term exponent);

// exponential.cpp

/// An exponential before its last step: 2^exponent * (1 + excess), where |excess| < 0.42.
struct Exponential {
  Term exponent;
  Term excess;
};

/// exp(x.high + x.low), where the exponent is in the range of `scaleByPowerOfTwo`.
Exponential unscaledExp(FloatPair x);

/// exp(x) - 1 for |x| < 80. Does not keep the sign of zero.
Term expm1OfModerate(Term x);

/// exp(x.high + x.low) within little more than half an ULP, so exact results come out exact.
Term preciseExp(FloatPair x);

/// In f32, results below 2^-126.5 are flushed to zero.
Term exp(Term x);
/// Quicker, and spares its users the denormals that some CPUs are slow on.
Term expOrZeroIfDenormal(Term x);
Term exp2(Term x);
Term expm1(Term x);
Term sinh(Term x);
Term cosh(Term x);
Term tanh(Term x);
/// For an f32 on CUDA, where a division has a branch, which keeps neighbours from overlapping.
Term tanhByReciprocal(Term x);

// logarithm.cpp

/// log(x) for a positive, finite x, with a dozen bits more than the type has.
FloatPair preciseLog(Term x);

Term log(Term x);
Term log2(Term x);
Term log10(Term x);
Term log1p(Term x);
Term asinh(Term x);
Term acosh(Term x);
Term atanh(Term x);

// power.cpp

Term pow(Term base, Term exponent);
Term floatToIntegerPower(Term base, Term exponent);
Term integerPower(Term base, Term exponent);
Term rsqrt(Term x);
Term cbrt(Term x);

// angle_reduction.cpp

/// An angle as quadrant * pi / 2 + remainder. Only the two lowest bits of the quadrant count.
struct ReducedAngle {
  Term quadrant;
  FloatPair remainder;
};

/// Reduces an angle that is not negative to |remainder| < 0.82. Infinity gives NaN.
ReducedAngle reduceAngle(Term angle);

// trigonometric.cpp

Term sin(Term x);
Term cos(Term x);
Term tan(Term x);
Term asin(Term x);
Term acos(Term x);
Term atan(Term x);
Term atan2(Term y, Term x);

// error_function.cpp

Term erf(Term x);
Term erfc(Term x);

// remainder.cpp

Term fmod(Term dividend, Term divisor);
Term roundHalfAway(Term x);

// control_flow.cpp

using Terms = llvm::SmallVector<Term, 4>;

/// Applies `step` to the state for as long as `unfinished` holds in some lane. A step must leave
/// the answer of a finished lane as it is.
Terms repeatWhileAny(const Terms &initial, llvm::function_ref<Term(const Terms &)> unfinished,
                     llvm::function_ref<Terms(const Terms &)> step);

/// `usual`, but with the results of `rare` in the lanes where `condition` holds. The code of `rare`
/// runs only if there is such a lane.
Terms replaceRarely(Term condition, const Terms &usual, llvm::function_ref<Terms()> rare);

/// The results of `general`. Where `condition` holds, `shortcut` must give the same bits, and a
/// scalar on a CPU then gets them sooner. That tells in a loop whose steps wait for each other.
Terms withShortcut(Term condition, llvm::function_ref<Terms()> shortcut,
                   llvm::function_ref<Terms()> general);

enum class Frequency : uint8_t { Usual, Rare };

/// `formula` of the operands, which are all that it may use. Where the builder has routines, it is
/// written only once for each `name` and types.
Terms callRoutine(llvm::StringRef name, Frequency frequency, const Terms &operands,
                  llvm::function_ref<Terms(const Terms &)> formula);

} // namespace tegula::formula
