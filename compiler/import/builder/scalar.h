// Elements, and arithmetic on them.
//
// A model keeps signedness in its types and `arith` keeps it in its ops. A Scalar pairs a
// signless value with the type that the program gave it, so that each operator here can choose the
// right op, for booleans, integers, floats and complex numbers alike.
#pragma once

#include "compiler/import/builder/size.h"

#include <llvm/ADT/APInt.h>
#include <mlir/IR/BuiltinTypes.h>

#include <optional>

namespace tegula::building {

/// The kinds of element, as bits, so that an op can name the set that it takes.
enum Kinds : uint8_t {
  kNoKind = 0,
  kBoolean = 1,
  kSigned = 2,
  kUnsigned = 4,
  kFloat = 8,
  kComplex = 16,
  kInteger = kSigned | kUnsigned,
  kBits = kBoolean | kInteger,
  kInexact = kFloat | kComplex,
  kSignedNumber = kSigned | kInexact,
  kNumber = kInteger | kInexact,
  kAnyKind = kBoolean | kNumber,
};

bool hasKind(mlir::Type element, Kinds kinds);
/// The type that holds an element in the graph form: signless, and never quantized.
mlir::Type storageType(mlir::Type element);
/// The type of the parts of a complex number. Any other type is its own.
mlir::Type partType(mlir::Type element);
unsigned bitWidth(mlir::Type element);
/// f32 for a narrower float. Any other type is its own.
mlir::Type widenedType(mlir::Type element);

struct Scalar {
  GraphBuilder *builder = nullptr;
  mlir::Value value;
  mlir::Type type;

  bool is(Kinds kinds) const { return hasKind(type, kinds); }
  /// Another value of this type.
  Scalar with(mlir::Value other) const { return {builder, other, type}; }
  /// A constant of this type. `bits` is for integers, and is cut or sign-extended to fit.
  Scalar constant(double number) const;
  Scalar bits(const llvm::APInt &pattern) const;
  Scalar bits(uint64_t pattern) const { return bits(llvm::APInt(64, pattern)); }
  /// The value of a boolean, if it is a constant.
  std::optional<bool> truth() const;
};

using Scalars = llvm::SmallVector<Scalar, 4>;

/// Both operands have one type. On booleans, + is "or" and * is "and".
Scalar operator+(Scalar left, Scalar right);
Scalar operator-(Scalar left, Scalar right);
Scalar operator*(Scalar left, Scalar right);
Scalar operator-(Scalar operand);
/// Neither traps: an integer divided by zero gives all ones, and leaves itself as the remainder.
Scalar operator/(Scalar left, Scalar right);
Scalar operator%(Scalar left, Scalar right);

Scalar operator&(Scalar left, Scalar right);
Scalar operator|(Scalar left, Scalar right);
Scalar operator^(Scalar left, Scalar right);
Scalar operator~(Scalar operand);
/// Shifts by less than the width. A signed integer shifts right arithmetically.
Scalar operator<<(Scalar left, Scalar right);
Scalar operator>>(Scalar left, Scalar right);
inline Scalar operator<<(Scalar left, unsigned amount) {
  return left << left.bits(amount);
}
inline Scalar operator>>(Scalar left, unsigned amount) {
  return left >> left.bits(amount);
}

/// Comparisons give booleans. Complex numbers are ordered by their real parts first.
Scalar equal(Scalar left, Scalar right);
Scalar notEqual(Scalar left, Scalar right);
Scalar operator<(Scalar left, Scalar right);
Scalar operator<=(Scalar left, Scalar right);
Scalar operator>(Scalar left, Scalar right);
Scalar operator>=(Scalar left, Scalar right);

Scalar select(Scalar condition, Scalar ifTrue, Scalar ifFalse);
Size select(Scalar condition, Size ifTrue, Size ifFalse);
/// Both propagate NaN.
Scalar minimum(Scalar left, Scalar right);
Scalar maximum(Scalar left, Scalar right);

/// A float counts as a complex number whose imaginary part is zero.
Scalar realPart(Scalar number);
Scalar imaginaryPart(Scalar number);
Scalar makeComplex(Scalar real, Scalar imaginary);
Scalar conjugate(Scalar number);

} // namespace tegula::building
