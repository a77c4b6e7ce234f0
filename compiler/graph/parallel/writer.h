// Writes tensor ops whose bodies compute their own positions, for static and dynamic sizes alike.
#pragma once

#include "compiler/ir/dialect/formula.h"
#include "compiler/schedule/sizes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>

namespace tegula::parallel {

using formula::Term;
using Terms = llvm::SmallVector<Term>;
using Values = llvm::SmallVector<mlir::Value>;
using Types = llvm::SmallVector<mlir::Type>;
/// A constant or a value of the host.
using Size = mlir::OpFoldResult;
using Sizes = llvm::SmallVector<Size>;

class Writer : public formula::Builder {
public:
  using Body = llvm::function_ref<Values(mlir::ValueRange)>;

  explicit Writer(mlir::Operation *before) : Builder(before->getLoc(), mlir::OpBuilder(before)) {}

  Term term(Size size);
  Term number(int64_t constant) { return term(getIndexAttr(constant)); }

  /// Arithmetic on sizes, which folds.
  template <typename Op>
  Size compute(Size left, Size right) {
    mlir::Value first = term(left).value();
    return mlir::getAsOpFoldResult(createOrFold<Op>(first, term(right).value()));
  }
  template <typename Op>
  Size compute(Size left, int64_t right) {
    return compute<Op>(left, getIndexAttr(right));
  }
  Size product(llvm::ArrayRef<Size> sizes);

  /// Elementwise. `body` takes a position, and gives an element of each tensor.
  Values generate(llvm::ArrayRef<Size> sizes, llvm::function_ref<Values(Terms)> body);
  mlir::Value reshape(mlir::Value tensor, llvm::ArrayRef<Size> sizes);
  /// The first `size` elements along one dimension. If those are all, only `slice` makes an op.
  mlir::Value slice(mlir::Value tensor, size_t dimension, Size size);
  mlir::Value truncate(mlir::Value tensor, size_t dimension, Size size);

  /// Gives the region of a `tg` op its block.
  void fill(mlir::Region &region, mlir::TypeRange arguments, Body body);
  /// Writes a copy of `block` here, and gives what it yields. An argument with no use may be null.
  Values call(mlir::Block &block, llvm::ArrayRef<mlir::Value> arguments);

  Values branch(Term condition, llvm::function_ref<Values()> ifSo,
                llvm::function_ref<Values()> otherwise);
  /// `body` takes the number of the turn, and then the state.
  Values repeat(Term count, mlir::ValueRange state, Body body);
  Values repeatWhile(mlir::ValueRange state, llvm::function_ref<Term(mlir::ValueRange)> goesOn,
                     Body body);

  /// An element of each tensor.
  Values extract(mlir::ValueRange tensors, llvm::ArrayRef<Term> position);
  Values choose(Term condition, mlir::ValueRange ifSo, mlir::ValueRange otherwise);
  Values zeros(mlir::TypeRange types);
  /// Whether any of the floats among `elements` is a NaN. Null elements are passed over.
  Term hasNan(llvm::ArrayRef<mlir::Value> elements);
  /// Between an index and an integer.
  Term convertIndex(mlir::Value value, mlir::Type type);

  Term linearize(llvm::ArrayRef<Term> position, llvm::ArrayRef<Size> sizes);
  Terms delinearize(Term offset, llvm::ArrayRef<Size> sizes);
};

inline StaticSize staticSize(Size size) {
  return mlir::getConstantIntValue(size);
}

/// The number of elements in a shape.
StaticSize staticProduct(llvm::ArrayRef<Size> sizes);

Types elementTypesOf(mlir::ValueRange tensors);

inline Term smaller(Term left, Term right) {
  return left.apply<mlir::arith::MinSIOp>(right);
}

/// A copy of a position or a shape, with another entry at `dimension`.
template <typename T>
llvm::SmallVector<T> with(llvm::SmallVector<T> list, size_t dimension,
                          std::type_identity_t<T> entry) {
  list[dimension] = entry;
  return list;
}

template <typename T>
llvm::SmallVector<T> joined(llvm::SmallVector<T> first,
                            std::type_identity_t<llvm::ArrayRef<T>> second) {
  llvm::append_range(first, second);
  return first;
}

} // namespace tegula::parallel
