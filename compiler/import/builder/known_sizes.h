// What can be told about sizes before the program runs.
//
// A model spells a shape with conventions: a negative position counts from the end, -1 is whatever
// is left, and a size of 1 may be repeated. Taken literally each would be a choice made at run
// time, and after a few of them no two sizes would be known equal. But most sizes are sums and
// products of others, and cannot be negative, which is enough to decide nearly all of these choices
// now.
#pragma once

#include "compiler/import/builder/tensor.h"

#include <optional>

namespace tegula::building {

/// The negation of a boolean, which stays a constant if it was one.
Scalar isNot(Scalar truth);

/// False where it cannot be told.
bool isNonNegative(Size index);
/// `index < 0`, as a constant where that can be told.
Scalar isNegative(GraphBuilder &builder, Size index);
/// Checks that an index is not negative.
void checkSize(GraphBuilder &builder, Size size);
/// A position in which a negative number counts from the end.
Size fromEnd(GraphBuilder &builder, Size position, Size size);
/// The nearest position that a size has.
Size clampInto(Size position, Size size);

/// The quotient, if the factors of the divisor are among those of the dividend.
std::optional<Size> divideExactly(GraphBuilder &builder, Size dividend, Size divisor);
/// The quotient of two sizes, after a check that there is no remainder.
Size divideEvenly(GraphBuilder &builder, Size dividend, Size divisor);
/// `reshape`, with a check of the numbers of elements.
Tensor reshapeChecked(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Size> shape);

/// Notes that `length` is `intended` unless a slice ran past the end of a table. Where the two meet
/// in a broadcast they are then checked to be equal, instead of either being repeated.
void noteClamped(GraphBuilder &builder, Size length, Size intended);
/// The shape that NumPy's rule gives. `broadcastTo` checks that a tensor reaches it.
Shape broadcastShapes(GraphBuilder &builder, llvm::ArrayRef<Size> left, llvm::ArrayRef<Size> right);
Tensor broadcastTo(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Size> shape);

/// The entry of `values` at which `keys` has `key`, or else `fallback`.
Size lookUp(GraphBuilder &builder, llvm::ArrayRef<Size> keys, llvm::ArrayRef<Size> values, Size key,
            Size fallback);
/// Nothing if one of them is not a constant.
std::optional<Dimensions> asConstants(llvm::ArrayRef<Size> indices);
/// A shape with one size replaced.
Shape withSize(Shape shape, int64_t dimension, Size size);

/// The size that NumPy's rule gives to two sizes. Whether both reach it is checked later.
Size broadcastSize(GraphBuilder &builder, Size left, Size right);

/// `broadcast`, with a check that each size is either 1 or that of its dimension in `shape`. Where
/// the sizes do not tell now whether a dimension is kept or repeated, the positions are computed.
Tensor broadcastChecked(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Size> shape,
                        llvm::ArrayRef<int64_t> dimensions);

} // namespace tegula::building
