// Gaussian elimination in its three forms, one row a step.
#include "compiler/import/builder/linear_algebra/factorizations.h"

using namespace mlir;

namespace tegula::building::linear_algebra {
namespace {

Tensor subtract(GraphBuilder &builder, const Tensor &left, const Tensor &right) {
  return map(builder, left.shape, {readInOrder(left), readInOrder(right)},
             [](Elements x) { return x[0] - x[1]; });
}

/// The first entry from `first` on that is largest by LAPACK's measure, |re| + |im|.
Tensor choosePivots(GraphBuilder &builder, const Tensor &column, Size first) {
  Tensor sizes = map(builder, column, [&](Scalar x) {
    Scalar size = absolute(realPart(x)) + absolute(imaginaryPart(x));
    return where(builder.lessOrEqual(first, loopIndex(builder, 1)), size);
  });
  Tensor zeros = filled(builder, {countOf(sizes)}, sizes.element, 0);
  Tensor largest = accumulate(builder, Reduction::Maximum, sizes, zeros, {0});

  // Beside a NaN no entry is smaller, so the first one is chosen.
  Type i32 = builder.getI32Type();
  auto last = [&] { return convert(builder.scalar(sizes.shape[1] - 1), i32); };
  Tensor candidates =
      map(builder, sizes.shape, {perRow(sizes), perMatrix(largest)}, [&](Elements x) {
        Size row = loopIndex(builder, 1);
        return select(builder.less(row, first) | (x[0] < x[1]), last(),
                      convert(builder.scalar(row), i32));
      });
  Tensor lastRows = map(builder, largest, [&](Scalar) { return last(); });
  return accumulate(builder, Reduction::Minimum, candidates, lastRows, {0});
}

/// The vectors with entry `step` and the entry at each one's pivot exchanged.
Tensor exchange(GraphBuilder &builder, const Tensor &vectors, Size step, const Tensor &pivots) {
  return map(builder, vectors.shape, {perMatrix(pivots)}, [&](Elements x) {
    Sizes at = loopIndices(builder, 2);
    Size pivot = minimum(maximum(toIndex(x[0]), 0), vectors.shape[1] - 1);
    Size from =
        select(builder.equal(at[1], step), pivot, select(builder.equal(at[1], pivot), step, at[1]));
    return extract(builder, vectors, {at[0], from});
  });
}

/// Brings the pivot's row up to row `step`, and clears the column below it.
Tensor eliminateColumn(GraphBuilder &builder, const Tensor &matrices, Size step,
                       const Tensor &pivots) {
  Tensor displacedRow = rowOf(builder, matrices, step);
  Tensor pivotRow = map(builder, displacedRow.shape, {perMatrix(pivots)}, [&](Elements x) {
    return extract(builder, matrices,
                   {loopIndex(builder, 0), toIndex(x[0]), loopIndex(builder, 1)});
  });

  Tensor column = exchange(builder, columnOf(builder, matrices, step), step, pivots);
  Tensor multipliers =
      map(builder, column.shape, {perRow(column), perMatrix(entryOf(builder, pivotRow, step))},
          [](Elements x) { return select(isZero(x[1]), x[0], x[0] / x[1]); });

  Read inputs[] = {readInOrder(matrices), perColumn(pivotRow), perColumn(displacedRow),
                   perRow(multipliers), perMatrix(pivots)};
  return map(builder, matrices.shape, inputs, [&](Elements x) {
    Scalar inPivotRow = x[1];
    Scalar multiplier = x[3];
    Sizes at = loopIndices(builder, 3);
    Scalar entry = select(builder.equal(at[1], step), inPivotRow,
                          select(builder.equal(at[1], toIndex(x[4])), x[2], x[0]));

    Scalar below = select(builder.equal(at[2], step), multiplier, entry - multiplier * inPivotRow);
    return select(builder.less(step, at[1]) & builder.lessOrEqual(step, at[2]), below, entry);
  });
}

} // namespace

Cholesky factorCholesky(GraphBuilder &builder, const Tensor &matrices) {
  // The rows still to come are zero, so they add nothing to a combination.
  auto addRow = [&](Size step, const Tensors &state) -> Tensors {
    Tensor weights = conjugated(builder, columnOf(builder, state[0], step));
    Tensor rest =
        subtract(builder, rowOf(builder, matrices, step), combineRows(builder, weights, state[0]));

    Read inputs[] = {perRow(rest), perMatrix(entryOf(builder, rest, step))};
    Tensor row = map(builder, rest.shape, inputs, [&](Elements x) {
      Size column = loopIndex(builder, 1);
      Scalar root = squareRoot(realPart(x[1]));
      return select(builder.equal(column, step), convert(root, x[0].type),
                    where(builder.less(step, column), divideBy(x[0], root)));
    });
    return {withRow(builder, state[0], step, row)};
  };
  Tensor zeros = filled(builder, matrices.shape, matrices.element, 0);
  Tensor factor = repeat(builder, rowsOf(matrices), {zeros}, addRow)[0];

  auto isNotPositive = [](Scalar x) { return ~(realPart(x) > realPart(x).constant(0)); };
  return {factor, firstFailure(builder, factor, isNotPositive)};
}

Tensor solveTriangular(GraphBuilder &builder, const Tensor &matrices, Triangle triangle,
                       const Tensor &rightSides) {
  auto solveRow = [&](Size step, const Tensors &state) -> Tensors {
    Size row = triangle.isLower ? step : rowsOf(matrices) - 1 - step;
    Tensor coefficients = rowOf(builder, matrices, row);
    Tensor weights = map(builder, coefficients, [&](Scalar x) {
      Size column = loopIndex(builder, 1);
      return where(triangle.isLower ? builder.less(column, row) : builder.less(row, column), x);
    });

    Tensor solved =
        subtract(builder, rowOf(builder, rightSides, row), combineRows(builder, weights, state[0]));
    if (!triangle.hasUnitDiagonal)
      solved = map(builder, solved.shape,
                   {perRow(solved), perMatrix(entryOf(builder, coefficients, row))},
                   [](Elements x) { return x[0] / x[1]; });
    return {withRow(builder, state[0], row, solved)};
  };
  Tensor zeros = filled(builder, rightSides.shape, rightSides.element, 0);
  return repeat(builder, rowsOf(matrices), {zeros}, solveRow)[0];
}

LowerUpper factorLowerUpper(GraphBuilder &builder, const Tensor &matrices) {
  auto eliminate = [&](Size step, const Tensors &state) -> Tensors {
    Tensor pivots = choosePivots(builder, columnOf(builder, state[0], step), step);
    return {eliminateColumn(builder, state[0], step, pivots),
            withEntry(builder, state[1], step, pivots)};
  };
  Size steps = minimum(rowsOf(matrices), columnsOf(matrices));
  Tensor pivots = filled(builder, {countOf(matrices), steps}, builder.getI32Type(), 0);
  Tensors state = repeat(builder, steps, {matrices, pivots}, eliminate);
  return {state[0], state[1], firstFailure(builder, state[0], isZero)};
}

Tensor permutationOf(GraphBuilder &builder, const Tensor &pivots, Size rows) {
  Tensor unmoved = iota(builder, {countOf(pivots), rows}, pivots.element, 1);
  return repeat(builder, pivots.shape[1], {unmoved}, [&](Size step, const Tensors &state) {
    return Tensors{exchange(builder, state[0], step, entryOf(builder, pivots, step))};
  })[0];
}

} // namespace tegula::building::linear_algebra
