// The vocabulary of the factorizations.
//
// All work on stacks: matrices are (count, rows, columns), vectors (count, length), and numbers
// (count). One step of an algorithm is a few loop nests over the whole stack, inside a host loop.
// The part of a matrix that a step works on is chosen with masks, not slices, so every tensor keeps
// one shape through the loop and the memory plan stays static.
#pragma once

#include "compiler/import/builder/loops.h"
#include "compiler/import/builder/operations.h"

namespace tegula::building::linear_algebra {

inline Size countOf(const Tensor &stack) {
  return stack.shape[0];
}
inline Size rowsOf(const Tensor &matrices) {
  return matrices.shape[1];
}
inline Size columnsOf(const Tensor &matrices) {
  return matrices.shape[2];
}

// The inputs of a loop nest over (matrix, row, column), or over its first two loops.
inline Read perMatrix(const Tensor &numbers) {
  return readAlong(numbers, {0});
}
inline Read perRow(const Tensor &vectors) {
  return readAlong(vectors, {0, 1});
}
inline Read perColumn(const Tensor &vectors) {
  return readAlong(vectors, {0, 2});
}

Scalar squaredMagnitude(Scalar number);
/// A real or complex number times, or over, a real one.
Scalar scaleBy(Scalar number, Scalar real);
Scalar divideBy(Scalar number, Scalar real);
Scalar isZero(Scalar number);
/// The number where the condition holds, and otherwise zero.
Scalar where(Scalar condition, Scalar number);

/// `iterate` for a step that keeps the shapes of the state, and cannot be built for an empty one.
Tensors repeat(GraphBuilder &builder, Size count, const Tensors &state, Step step);

Tensor rowOf(GraphBuilder &builder, const Tensor &matrices, Size row);
Tensor columnOf(GraphBuilder &builder, const Tensor &matrices, Size column);
Tensor diagonalOf(GraphBuilder &builder, const Tensor &matrices);
/// Element `position` of each vector.
Tensor entryOf(GraphBuilder &builder, const Tensor &vectors, Size position);
Tensor withRow(GraphBuilder &builder, const Tensor &matrices, Size row, const Tensor &vectors);
Tensor withEntry(GraphBuilder &builder, const Tensor &vectors, Size position,
                 const Tensor &numbers);

Tensor identity(GraphBuilder &builder, llvm::ArrayRef<Size> shape, mlir::Type element);
Tensor transposed(GraphBuilder &builder, const Tensor &matrices);
Tensor conjugated(GraphBuilder &builder, const Tensor &tensor);
Tensor adjoint(GraphBuilder &builder, const Tensor &matrices);
/// Zeros below the diagonal.
Tensor upperTriangle(GraphBuilder &builder, const Tensor &matrices);

/// The sum of the rows, each times its weight.
Tensor combineRows(GraphBuilder &builder, const Tensor &weights, const Tensor &matrices);

/// The largest magnitude over all but the first `kept` dimensions, or 1 in the place of 0.
Tensor scaleOf(GraphBuilder &builder, const Tensor &tensor, int64_t kept);
/// Applies `scaleBy` or `divideBy` to each member of a stack and its own scale.
Tensor scaleEach(GraphBuilder &builder, const Tensor &stack, const Tensor &scale,
                 Scalar (*operation)(Scalar, Scalar));
/// The Euclidean norms along the last dimension, without overflow or underflow on the way.
Tensor norms(GraphBuilder &builder, const Tensor &tensor);

/// LAPACK's way to report a failure: the first diagonal entry that `fails`, counted from 1, or 0.
Tensor firstFailure(GraphBuilder &builder, const Tensor &matrices,
                    llvm::function_ref<Scalar(Scalar)> fails);

} // namespace tegula::building::linear_algebra
