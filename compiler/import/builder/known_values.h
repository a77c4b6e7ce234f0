// The elements of tensors that hold shapes.
//
// A model computes its shapes with ordinary operators: Shape, Gather, Concat, Where and many more.
// No rule folds those. Each builds its loop nest as for any data, and whoever needs an element runs
// those nests here, for that one position, on constants and on symbolic sizes. So static sizes stay
// static and equal sizes stay equal through any operator, and the nests are then left unused.
#pragma once

#include "compiler/import/builder/tensor.h"

#include <mlir/IR/BuiltinAttributes.h>

#include <optional>

namespace tegula::building {

/// An element of a tensor of integers or booleans, by its row-major number. One that depends on
/// data is read from the tensor when the program runs. Sizes are taken not to wrap.
Size integerAt(GraphBuilder &builder, const Tensor &tensor, int64_t number = 0);
/// The same for integers that are known to be sizes. Even 32 bits then hold them, and arithmetic on
/// those that depend on data is followed, so that equal ones stay equal.
Size sizeAt(GraphBuilder &builder, const Tensor &tensor, int64_t number = 0);
/// The same for the boolean that a tensor of one element holds.
Scalar truthOf(GraphBuilder &builder, const Tensor &tensor);
/// An element, if it is known now.
std::optional<double> constantAt(GraphBuilder &builder, const Tensor &tensor, int64_t number = 0);

/// An integer that takes floats to compute, which host code does not have.
Size computeInteger(GraphBuilder &builder, llvm::function_ref<Scalar()> formula);

/// A vector of int64.
Tensor vectorOf(GraphBuilder &builder, llvm::ArrayRef<Size> elements);
/// An int64 of rank 0.
Tensor scalarOf(GraphBuilder &builder, Size element);

/// The one element of a tensor that has one. That of a constant is a constant.
Scalar onlyElement(GraphBuilder &builder, const Tensor &tensor);

/// An element of a small constant tensor of integers, by its row-major number.
std::optional<int64_t> constantInteger(const Tensor &tensor, int64_t number);

/// The element of a constant that has one, as a scalar of the type `element`.
Scalar scalarConstant(GraphBuilder &builder, mlir::DenseElementsAttr constant, mlir::Type element);

} // namespace tegula::building
