// The QR factorization. Each step reflects one column onto its axis, with LAPACK's choice of sign.
#include "compiler/import/builder/linear_algebra/factorizations.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::building::linear_algebra {
namespace {

/// The vector of reflection number `step`, from the column in which it is stored.
Tensor unpackVector(GraphBuilder &builder, const Tensor &column, Size step) {
  return map(builder, column, [&](Scalar x) {
    Size row = loopIndex(builder, 1);
    return select(builder.equal(row, step), x.constant(1), where(builder.less(step, row), x));
  });
}

/// (I - tau v v^H) times the matrices.
Tensor reflect(GraphBuilder &builder, const Tensor &matrices, const Tensor &vector,
               const Tensor &tau) {
  Tensor products = combineRows(builder, conjugated(builder, vector), matrices);
  Tensor amounts = map(builder, products.shape, {perRow(products), perMatrix(tau)},
                       [](Elements x) { return x[0] * x[1]; });
  return map(builder, matrices.shape, {readInOrder(matrices), perRow(vector), perColumn(amounts)},
             [](Elements x) { return x[0] - x[1] * x[2]; });
}

struct Reflection {
  /// What takes the column's place: R down to the diagonal, and the vector below it.
  Tensor packedColumn;
  Tensor tau;
};

Reflection reflectionOf(GraphBuilder &builder, const Tensor &column, Size step) {
  auto from = [&](const Tensor &vectors, Size first) {
    return map(builder, vectors, [&](Scalar x) {
      return where(builder.lessOrEqual(first, loopIndex(builder, 1)), x);
    });
  };

  // What is left of a column may be denormal, and too coarse to give an orthogonal reflection.
  Tensor scale = scaleOf(builder, from(column, step), 1);
  Tensor scaled = scaleEach(builder, column, scale, divideBy);
  Tensor head = entryOf(builder, scaled, step);
  Tensor tailNorm = norms(builder, from(scaled, step + 1));

  // The image lies on the side away from the head, so that their difference cannot cancel.
  Tensors numbers =
      mapMany(builder, head.shape, {perMatrix(head), perMatrix(tailNorm)}, [&](Elements x) {
        Scalar alpha = x[0];
        Scalar length = absolute(makeComplex(absolute(alpha), x[1]));
        Scalar image = -compute<math::CopySignOp>(length, realPart(alpha));
        Scalar beta = convert(image, alpha.type);

        Scalar isOnAxis = isZero(x[1]) & isZero(imaginaryPart(alpha));
        return Scalars{where(~isOnAxis, divideBy(beta - alpha, image)),
                       select(isOnAxis, alpha, beta),
                       select(isOnAxis, alpha.constant(1), alpha - beta)};
      });

  Tensor diagonal = scaleEach(builder, numbers[1], scale, scaleBy);
  Read inputs[] = {perRow(column), perMatrix(diagonal), perRow(scaled), perMatrix(numbers[2])};
  Tensor packedColumn = map(builder, column.shape, inputs, [&](Elements x) {
    Size row = loopIndex(builder, 1);
    return select(builder.less(row, step), x[0],
                  select(builder.equal(row, step), x[1], x[2] / x[3]));
  });
  return {packedColumn, numbers[0]};
}

} // namespace

Reflections factorOrthogonal(GraphBuilder &builder, const Tensor &matrices) {
  auto reflectColumn = [&](Size step, const Tensors &state) -> Tensors {
    auto [packedColumn, tau] = reflectionOf(builder, columnOf(builder, state[0], step), step);
    Tensor reflected = reflect(builder, state[0], unpackVector(builder, packedColumn, step),
                               conjugated(builder, tau));

    Read inputs[] = {readInOrder(state[0]), perRow(packedColumn), readInOrder(reflected)};
    Tensor factors = map(builder, matrices.shape, inputs, [&](Elements x) {
      Size column = loopIndex(builder, 2);
      return select(builder.less(column, step), x[0],
                    select(builder.equal(column, step), x[1], x[2]));
    });
    return {factors, withEntry(builder, state[1], step, tau)};
  };
  Size steps = minimum(rowsOf(matrices), columnsOf(matrices));
  Tensor taus = filled(builder, {countOf(matrices), steps}, matrices.element, 0);
  Tensors state = repeat(builder, steps, {matrices, taus}, reflectColumn);
  return {state[0], state[1]};
}

Tensor applyReflections(GraphBuilder &builder, const Reflections &reflections,
                        const Tensor &matrices) {
  Size steps = reflections.taus.shape[1];
  return repeat(builder, steps, {matrices}, [&](Size done, const Tensors &state) {
    Size step = steps - 1 - done;
    Tensor vector = unpackVector(builder, columnOf(builder, reflections.factors, step), step);
    return Tensors{reflect(builder, state[0], vector, entryOf(builder, reflections.taus, step))};
  })[0];
}

} // namespace tegula::building::linear_algebra
