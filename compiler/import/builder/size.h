// Sizes and positions.
//
// One expression, such as `(size - window) / stride + 1`, serves static and dynamic shapes alike:
// on constants it folds, and otherwise it emits `arith` ops on indices.
#pragma once

#include <llvm/ADT/SmallVector.h>
#include <mlir/IR/Value.h>

#include <cstdint>

namespace tegula::building {

class GraphBuilder;

/// A constant, or a value of type `index`. Arithmetic on constants saturates.
class Size {
public:
  Size(int64_t constant = 0) : constant_(constant) {} // NOLINT(google-explicit-constructor)
  Size(GraphBuilder &builder, mlir::Value value);

  bool isConstant() const { return !value_; }
  bool is(int64_t constant) const { return isConstant() && constant_ == constant; }
  /// Whether this is the size of a tensor, and so cannot be negative.
  bool isTensorSize() const;
  bool isSameAs(Size other) const;
  /// Whether this was made before `other`. Constants come first.
  bool precedes(Size other) const { return serial_ < other.serial_; }

  int64_t constant() const { return constant_; }
  mlir::Value value() const { return value_; }
  GraphBuilder *builder() const { return builder_; }

private:
  GraphBuilder *builder_ = nullptr;
  mlir::Value value_;
  int64_t constant_ = 0;
  int64_t serial_ = 0;
};

using Sizes = llvm::SmallVector<Size, 4>;
using Shape = Sizes;

Size operator+(Size left, Size right);
Size operator-(Size left, Size right);
Size operator*(Size left, Size right);
/// Division is for a dividend that is not negative and a divisor that is positive.
Size operator/(Size left, Size right);
Size operator%(Size left, Size right);
Size divideRoundingUp(Size left, Size right);
Size minimum(Size left, Size right);
Size maximum(Size left, Size right);
Size product(llvm::ArrayRef<Size> factors);

/// Whether one of the sizes is the constant 0.
bool isEmpty(llvm::ArrayRef<Size> shape);

/// The row-major number of the element at `position`, and the reverse.
Size linearize(llvm::ArrayRef<Size> position, llvm::ArrayRef<Size> shape);
Sizes delinearize(Size number, llvm::ArrayRef<Size> shape);

} // namespace tegula::building
