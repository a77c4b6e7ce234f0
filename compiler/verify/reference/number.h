// The numbers that the reference computes with: a value, and how far a right answer may be from it.
//
// No fixed tolerance tells a fault from rounding. A sum that cancels is wrong in all of its digits,
// an argmax near a tie jumps, and a copy must keep every bit. So each number carries its own
// *error*. An op adds what it may round away to what it inherits from its operands, and a
// comparison that the errors leave open gives a truth value that has an error itself.
#pragma once

#include "format/element_type.h"

#include <llvm/ADT/APFloat.h>
#include <llvm/Support/MathExtras.h>
#include <mlir/IR/Types.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <vector>

namespace tegula::reference {

/// The error of a number that could be anything, even a NaN.
constexpr double kUnknown = std::numeric_limits<double>::infinity();

/// The fields that its type has no use for are zero. An integer is sign-extended, so true is -1.
struct Number {
  double real = 0;
  double imaginary = 0;
  int64_t integer = 0;
  double error = 0;

  static Number ofReal(double value, double error = 0) { return {value, 0, 0, error}; }
  static Number ofInteger(int64_t value, double error = 0) { return {0, 0, value, error}; }

  double magnitude() const { return imaginary == 0 ? std::abs(real) : std::hypot(real, imaginary); }
};

/// How errors add up.
enum class ErrorModel : uint8_t {
  /// As if all had one sign. That is safe, but over many layers it grows until it says nothing.
  Worst,
  /// As if they were independent, each taken several times too large. For whole programs.
  Likely,
};

inline double joinErrors(ErrorModel model, double first, double second) {
  if (model == ErrorModel::Worst || first == 0 || second == 0)
    return first + second;
  return std::max({first, second, std::sqrt(first * first + second * second)});
}

/// The power of an error that is added up over the terms of a sum.
inline double summand(ErrorModel model, double error) {
  return model == ErrorModel::Worst ? error : error * error;
}

/// How far apart two floats are. A NaN or an infinity is near nothing but itself.
inline double gap(double first, double second) {
  if (std::isfinite(first) && std::isfinite(second))
    return std::abs(first - second);
  return first == second || (std::isnan(first) && std::isnan(second)) ? 0 : kUnknown;
}

class FloatFormat {
public:
  FloatFormat(format::ElementType type, const llvm::fltSemantics &semantics);

  /// To the nearest number of the format, by the rules of docs/numerics.md.
  double round(double value) const {
    if (bits_ == 32)
      return static_cast<float>(value);
    return bits_ == 64 ? value : roundToNarrow(value);
  }

  /// The result of an op that is `exact` for the operands' values, and moves by up to `error` with
  /// theirs. The op itself may be off by `ulps` units in the last place, of f32 if this is
  /// narrower.
  Number result(double exact, double error, double ulps, ErrorModel model) const;

  double load(const char *element) const {
    if (bits_ == 32)
      return loadAs<float>(element);
    if (bits_ == 64)
      return loadAs<double>(element);
    return values_[bits_ == 16 ? loadAs<uint16_t>(element)
                               : loadAs<uint8_t>(element) & (values_.size() - 1)];
  }

  /// `value` is a number of the format.
  void store(double value, char *element) const;

  /// The most that rounding changes a normal number, as a share of it.
  double unit() const { return unit_; }
  double largest() const { return largest_; }
  double smallestNormal() const { return smallestNormal_; }

  template <typename Native>
  static Native loadAs(const char *element) {
    Native value;
    std::memcpy(&value, element, sizeof(value));
    return value;
  }

private:
  double roundToNarrow(double value) const;
  double ownError(double exact, bool isInexact, double ulps) const;

  format::ElementType type_;
  unsigned bits_;
  double unit_;
  double largest_;
  double smallestNormal_;
  /// What a number past the largest becomes.
  double overflow_;
  bool hasMinusZero_;
  /// For a narrow format: the number that each code stands for.
  std::vector<double> values_;
};

/// The type of a scalar, or of a tensor's elements.
class Element {
public:
  /// Whether `type` is an index, an integer of up to 64 bits, or made of floats that modules have.
  static bool isSupported(mlir::Type type);

  explicit Element(mlir::Type type);

  mlir::Type type() const { return type_; }
  /// Nothing for a type that no argument or result can have.
  std::optional<format::ElementType> runtimeType() const;

  bool isInteger() const { return !format_; }
  bool isComplex() const { return isComplex_; }
  /// Of a float, or of each part of a complex number.
  const FloatFormat &format() const { return *format_; }
  unsigned bits() const { return bits_; }
  int64_t sizeBytes() const { return sizeBytes_; }

  int64_t wrap(uint64_t integer) const { return llvm::SignExtend64(integer, bits_); }
  uint64_t unsignedOf(int64_t integer) const { return integer & (~uint64_t{0} >> (64 - bits_)); }

  Number load(const char *element) const {
    if (!format_)
      return Number::ofInteger(loadInteger(element));
    return {format_->load(element), isComplex_ ? format_->load(element + sizeBytes_ / 2) : 0};
  }
  void store(const Number &number, char *element) const;

  /// Between the values alone. Integers lie on a circle.
  double distance(const Number &first, const Number &second) const;

  /// One of two numbers, where it is not known which: `chosen`, with an error that reaches `other`.
  Number either(Number chosen, const Number &other) const;

private:
  int64_t loadInteger(const char *element) const;

  mlir::Type type_;
  const FloatFormat *format_ = nullptr;
  bool isComplex_ = false;
  unsigned bits_ = 64;
  int64_t sizeBytes_ = 8;
};

/// A sum that the product may take in any order.
struct Sum {
  Number total;
  /// The sum of the terms' magnitudes.
  double magnitude = 0;
  /// The sum of the `summand` of each term's error.
  double inherited = 0;

  void add(const Number &term, ErrorModel model) {
    total.real += term.real;
    total.imaginary += term.imaginary;
    total.integer = static_cast<int64_t>(static_cast<uint64_t>(total.integer) + term.integer);
    magnitude += term.magnitude();
    inherited += summand(model, term.error);
  }

  Number finish(const Element &element, int64_t termCount, ErrorModel model) const;
};

} // namespace tegula::reference
