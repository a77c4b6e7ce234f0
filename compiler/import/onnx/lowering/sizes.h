// What can be told about sizes before the program runs.
//
// ONNX spells a shape with conventions: a negative position counts from the end, -1 is whatever is
// left, and a size of 1 may be repeated. Taken literally each would be a choice made at run time,
// and after a few of them no two sizes would be known equal. But most sizes are sums and products
// of others, and cannot be negative, which is enough to decide nearly all of these choices now.
#pragma once

#include "compiler/import/builder/tensor.h"

#include <optional>

namespace tegula::onnx {

using namespace building;

/// The negation of a boolean, which stays a constant if it was one.
Scalar isNot(Scalar truth);

/// False where it cannot be told.
bool isNonNegative(Index index);
/// `index < 0`, as a constant where that can be told.
Scalar isNegative(GraphBuilder &builder, Index index);
/// Checks that an index is not negative.
void checkSize(GraphBuilder &builder, Index size);
/// A position in which a negative number counts from the end.
Index fromEnd(GraphBuilder &builder, Index position, Index size);

/// The quotient, if the factors of the divisor are among those of the dividend.
std::optional<Index> divideExactly(GraphBuilder &builder, Index dividend, Index divisor);
/// The quotient of two sizes, after a check that there is no remainder.
Index divideEvenly(GraphBuilder &builder, Index dividend, Index divisor);
/// `reshape`, with a check of the numbers of elements.
Tensor reshapeChecked(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Index> shape);

/// Notes that `length` is `intended` unless a slice ran past the end of a table. Where the two meet
/// in a broadcast they are then checked to be equal, instead of either being repeated.
void noteClamped(GraphBuilder &builder, Index length, Index intended);
/// The shape that NumPy's rule gives. `broadcastTo` checks that a tensor reaches it.
Shape broadcastShapes(GraphBuilder &builder, llvm::ArrayRef<Index> left,
                      llvm::ArrayRef<Index> right);
Tensor broadcastTo(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Index> shape);

/// The entry of `values` at which `keys` has `key`, or else `fallback`.
Index lookUp(GraphBuilder &builder, llvm::ArrayRef<Index> keys, llvm::ArrayRef<Index> values,
             Index key, Index fallback);
/// Nothing if one of them is not a constant.
std::optional<Dimensions> asConstants(llvm::ArrayRef<Index> indices);
/// A shape with one size replaced.
Shape withSize(Shape shape, int64_t dimension, Index size);

} // namespace tegula::onnx
