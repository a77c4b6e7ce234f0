#include "compiler/import/builder/linear_algebra/matrices.h"

using namespace mlir;

namespace tegula::building::linear_algebra {

Scalar squaredMagnitude(Scalar number) {
  return realPart(number * conjugate(number));
}

Scalar scaleBy(Scalar number, Scalar real) {
  if (number.is(kComplex))
    return makeComplex(realPart(number) * real, imaginaryPart(number) * real);
  return number * real;
}

Scalar divideBy(Scalar number, Scalar real) {
  if (number.is(kComplex))
    return makeComplex(realPart(number) / real, imaginaryPart(number) / real);
  return number / real;
}

Scalar isZero(Scalar number) {
  return equal(number, number.constant(0));
}

Scalar where(Scalar condition, Scalar number) {
  return select(condition, number, number.constant(0));
}

Tensors repeat(GraphBuilder &builder, Size count, const Tensors &state, Step step) {
  return count.is(0) || builder.hasFailed() ? state : iterate(builder, count, state, step);
}

Tensor rowOf(GraphBuilder &builder, const Tensor &matrices, Size row) {
  return generate(builder, {countOf(matrices), columnsOf(matrices)},
                  [&](Sizes at) { return extract(builder, matrices, {at[0], row, at[1]}); });
}

Tensor columnOf(GraphBuilder &builder, const Tensor &matrices, Size column) {
  return generate(builder, {countOf(matrices), rowsOf(matrices)},
                  [&](Sizes at) { return extract(builder, matrices, {at[0], at[1], column}); });
}

Tensor diagonalOf(GraphBuilder &builder, const Tensor &matrices) {
  return generate(builder, {countOf(matrices), minimum(rowsOf(matrices), columnsOf(matrices))},
                  [&](Sizes at) { return extract(builder, matrices, {at[0], at[1], at[1]}); });
}

Tensor entryOf(GraphBuilder &builder, const Tensor &vectors, Size position) {
  return generate(builder, {countOf(vectors)},
                  [&](Sizes at) { return extract(builder, vectors, {at[0], position}); });
}

Tensor withRow(GraphBuilder &builder, const Tensor &matrices, Size row, const Tensor &vectors) {
  Tensor update = reshape(builder, vectors, {countOf(matrices), 1, columnsOf(matrices)});
  return updateSlice(builder, matrices, update, {0, row, 0});
}

Tensor withEntry(GraphBuilder &builder, const Tensor &vectors, Size position,
                 const Tensor &numbers) {
  Tensor update = reshape(builder, numbers, {countOf(vectors), 1});
  return updateSlice(builder, vectors, update, {0, position});
}

Tensor identity(GraphBuilder &builder, ArrayRef<Size> shape, Type element) {
  return generate(builder, shape, [&](Sizes at) {
    return where(builder.equal(at[1], at[2]), builder.constant(element, 1));
  });
}

Tensor transposed(GraphBuilder &builder, const Tensor &matrices) {
  return transpose(builder, matrices, {0, 2, 1});
}

Tensor conjugated(GraphBuilder &builder, const Tensor &tensor) {
  return hasKind(tensor.element, kComplex) ? map(builder, tensor, conjugate) : tensor;
}

Tensor adjoint(GraphBuilder &builder, const Tensor &matrices) {
  return conjugated(builder, transposed(builder, matrices));
}

Tensor upperTriangle(GraphBuilder &builder, const Tensor &matrices) {
  return map(builder, matrices, [&](Scalar x) {
    return where(builder.lessOrEqual(loopIndex(builder, 1), loopIndex(builder, 2)), x);
  });
}

Tensor combineRows(GraphBuilder &builder, const Tensor &weights, const Tensor &matrices) {
  Tensor zeros = filled(builder, {countOf(matrices), columnsOf(matrices)}, matrices.element, 0);
  return reduce(builder, matrices.shape, {perRow(weights), readInOrder(matrices)}, {zeros}, {0, 2},
                [](Elements sum, Elements x) { return Scalars{sum[0] + x[0] * x[1]}; })[0];
}

Tensor scaleOf(GraphBuilder &builder, const Tensor &tensor, int64_t kept) {
  Dimensions outer = dimensionsBelow(kept);
  Tensor zeros = filled(builder, pick(tensor.shape, outer), partType(tensor.element), 0);
  Tensor largest =
      accumulate(builder, Reduction::Maximum, map(builder, tensor, absolute), zeros, outer);
  return map(builder, largest, [](Scalar x) { return select(isZero(x), x.constant(1), x); });
}

Tensor scaleEach(GraphBuilder &builder, const Tensor &stack, const Tensor &scale,
                 Scalar (*operation)(Scalar, Scalar)) {
  return map(builder, stack.shape, {readInOrder(stack), perMatrix(scale)},
             [&](Elements x) { return operation(x[0], x[1]); });
}

Tensor norms(GraphBuilder &builder, const Tensor &tensor) {
  Tensor scale = scaleOf(builder, tensor, tensor.rank() - 1);
  Tensor squares = map(builder, tensor.shape, {readInOrder(tensor), readInOrder(scale)},
                       [](Elements x) { return squaredMagnitude(divideBy(x[0], x[1])); });
  Tensor zeros = filled(builder, scale.shape, scale.element, 0);
  Tensor sums = accumulate(builder, Reduction::Sum, squares, zeros, dimensionsBelow(scale.rank()));
  return map(builder, scale.shape, {readInOrder(sums), readInOrder(scale)},
             [](Elements x) { return squareRoot(x[0]) * x[1]; });
}

Tensor firstFailure(GraphBuilder &builder, const Tensor &matrices,
                    function_ref<Scalar(Scalar)> fails) {
  // As an unsigned number, 0 - 1 is the largest of all.
  Type unsignedType = builder.getIntegerType(32, /*isSigned=*/false);
  Tensor positions = map(builder, diagonalOf(builder, matrices), [&](Scalar x) {
    Scalar position = convert(builder.scalar(loopIndex(builder, 1)), unsignedType);
    return select(fails(x), position, position.constant(-1));
  });
  Tensor none = filled(builder, {countOf(matrices)}, unsignedType, -1);
  Tensor first = accumulate(builder, Reduction::Minimum, positions, none, {0});
  return map(builder, first,
             [&](Scalar x) { return convert(x + x.constant(1), builder.getI32Type()); });
}

} // namespace tegula::building::linear_algebra
