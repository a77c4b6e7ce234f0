// Arithmetic on SSA values, written as formulas: `select(x < 0, -x, x * 2)` builds four ops.
//
// A `Term` is a scalar or vector value that knows its builder. Its type decides which op an
// operator makes, and a plain number beside it becomes a constant of that type. So one formula
// serves f32 and f64 at every vector width. Integers are signed, unless a name says otherwise.
#pragma once

#include <llvm/ADT/APFloat.h>
#include <mlir/IR/Builders.h>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <variant>

namespace tegula::formula {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

class Builder : public mlir::ImplicitLocOpBuilder {
public:
  Builder(mlir::Location location, const mlir::OpBuilder &position, bool fusesMultiplyAdd = false,
          mlir::Block *routines = nullptr)
      : ImplicitLocOpBuilder(location, position), fusesMultiplyAdd_(fusesMultiplyAdd),
        routines_(routines) {}

  /// Whether `multiplyAdd` rounds once.
  bool fusesMultiplyAdd() const { return fusesMultiplyAdd_; }
  /// The body of the module that takes routines. Null if each formula is to be written out.
  mlir::Block *routines() const { return routines_; }

private:
  bool fusesMultiplyAdd_;
  mlir::Block *routines_;
};

class Term {
public:
  Term(Builder &builder, mlir::Value value) : builder_(&builder), value_(value) {}

  Builder &builder() const { return *builder_; }
  mlir::Value value() const { return value_; }
  mlir::Type type() const { return value_.getType(); }
  mlir::Type elementType() const;
  int bitWidth() const;
  bool isFloat() const;

  /// Of a float: its format, the bits stored after its point, and the bias of its exponent.
  const llvm::fltSemantics &semantics() const;
  int fractionBits() const;
  int exponentBias() const;

  /// The type with this term's lanes and another element.
  mlir::Type typeWith(mlir::Type element) const;

  /// A term for another value, with the same builder.
  Term with(mlir::Value value) const { return {*builder_, value}; }

  /// The result of a new `Op` whose operands are this term and `others`.
  template <typename Op, typename... Terms>
  Term apply(Terms... others) const {
    return with(Op::create(*builder_, value_, others.value()...));
  }

private:
  Builder *builder_;
  mlir::Value value_;
};

/// A term, or a number that takes the type of the term beside it.
class Operand {
public:
  Operand(Term term) : content_(term) {}
  Operand(double number) : content_(number) {}
  Operand(std::integral auto number) : content_(static_cast<int64_t>(number)) {}

  const Term *term() const { return std::get_if<Term>(&content_); }

  /// The term itself, or the number as a constant of the type of `model`.
  Term like(Term model) const;

private:
  std::variant<Term, double, int64_t> content_;
};

inline Term constantLike(Term model, Operand number) {
  return number.like(model);
}

// Of two operands, at least one must be a term.
Term operator+(Operand left, Operand right);
Term operator-(Operand left, Operand right);
Term operator*(Operand left, Operand right);
Term operator/(Operand left, Operand right);
Term operator&(Operand left, Operand right);
Term operator|(Operand left, Operand right);
Term operator^(Operand left, Operand right);
Term operator<<(Operand left, Operand right);
Term operator>>(Operand left, Operand right);
Term shiftRightUnsigned(Operand left, Operand right);
Term operator-(Term x);
Term operator!(Term condition);

// As in C, a NaN makes all of these false but `!=`.
Term operator<(Operand left, Operand right);
Term operator<=(Operand left, Operand right);
Term operator>(Operand left, Operand right);
Term operator>=(Operand left, Operand right);
Term operator==(Operand left, Operand right);
Term operator!=(Operand left, Operand right);

Term select(Term condition, Operand ifTrue, Operand ifFalse);

/// Bounds that let a NaN in `x` through. Each is one instruction on x86, unlike `arith.minimumf`.
Term atMost(Term x, Operand bound);
Term atLeast(Term x, Operand bound);
Term clamp(Term x, Operand lowest, Operand highest);

Term multiplyAdd(Operand left, Operand right, Operand addend);
Term abs(Term x);
Term sqrt(Term x);
Term floor(Term x);
Term roundEven(Term x);
Term copySign(Operand magnitude, Term sign);
Term isNaN(Term x);
Term isInfinite(Term x);
Term isFinite(Term x);
Term hasSignBit(Term x);

/// A float as the integer of the same bits, and back to f32 or f64.
Term toBits(Term x);
Term fromBits(Term bits);

/// The same number as another float or integer type. It must be in range of an integer type.
Term convert(Term x, mlir::Type element);

/// A scalar that says whether `condition` holds in some lane.
Term anyLane(Term condition);

/// An approximation in powers of (x - center), lowest first, as long as each type needs.
struct Polynomial {
  double center;
  std::initializer_list<double> forF32;
  std::initializer_list<double> forF64;
};

Term evaluate(const Polynomial &polynomial, Term x);

} // namespace tegula::formula
