#include "compiler/import/layers/normalization.h"

#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::layers {
namespace {

Tensor inverseDeviation(GraphBuilder &builder, const Tensor &variance, double epsilon) {
  return map(builder, variance, [&](Scalar x) {
    return x.is(kComplex) ? compute<complex::RsqrtOp>(x + epsilon)
                          : compute<math::RsqrtOp>(x + epsilon);
  });
}

} // namespace

// An empty row costs no pass of its own: its maximum is finite, so its terms are 0, and any other
// row has a term of 1.
Tensor softmax(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> axes,
               bool allowsEmptyRows) {
  auto atLeast = [&](const Tensor &rows, double least) {
    return allowsEmptyRows
               ? map(builder, rows, [&](Scalar x) { return maximum(x, x.constant(least)); })
               : rows;
  };
  const llvm::fltSemantics &format = cast<FloatType>(tensor.element).getFloatSemantics();
  Tensor largest = atLeast(reduceOver(builder, Reduction::Maximum, tensor, axes),
                           -APFloat::getLargest(format).convertToDouble());
  Tensor terms = map(builder, minus(builder, tensor, largest), exponential);
  Tensor sums = atLeast(reduceOver(builder, Reduction::Sum, widened(builder, terms), axes), 1);
  return applyTo(builder, {terms, sums}, [&](Elements x) {
    if (x[1].type == tensor.element)
      return x[0] / x[1];
    // The sum of a long row may be too large for its narrow type.
    Scalar rounded = widen(convert(x[1], tensor.element));
    return x[0] / select(rounded < kInfinity, rounded, x[1]);
  });
}

// A maximum's own term is exactly 1. Leaving one out of the sum keeps what the small terms add.
Tensor logSoftmax(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> axes) {
  Tensor wide = widened(builder, tensor);
  Tensor shifted = minus(builder, wide, reduceOver(builder, Reduction::Maximum, wide, axes));
  Tensor ties = map(builder, shifted, [](Scalar x) { return convert(equal(x, 0), x.type); });
  Tensor others = map(builder, shifted,
                      [](Scalar x) { return select(equal(x, 0), x.constant(0), exponential(x)); });
  Tensor logOfSum = apply(builder,
                          {reduceOver(builder, Reduction::Sum, ties, axes),
                           reduceOver(builder, Reduction::Sum, others, axes)},
                          [](Elements x) { return compute<math::Log1pOp>(x[0] - 1 + x[1]); });
  return convert(builder, minus(builder, shifted, logOfSum), tensor.element);
}

Normalized normalize(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> axes,
                     const Norm &norm) {
  Tensor wide = widened(builder, tensor);
  Tensor mean;
  if (norm.centers) {
    mean = meanOver(builder, wide, axes);
    wide = minus(builder, wide, mean);
  }
  Tensor variance = meanOver(builder, times(builder, wide, wide), axes);
  Tensor inverse = inverseDeviation(builder, variance, norm.epsilon);
  Tensor normal = times(builder, times(builder, wide, inverse), norm.scale);
  return {plus(builder, normal, norm.shift), mean, variance, inverse};
}

Normalized normalizeGroups(GraphBuilder &builder, const Tensor &tensor, int64_t groups,
                           const Norm &norm) {
  Shape shape = withSize(tensor.shape, 1, divideEvenly(builder, tensor.shape[1], groups));
  shape.insert(shape.begin() + 1, groups);
  Normalized normal = normalize(builder, reshape(builder, tensor, shape),
                                axesFrom(2, std::ssize(shape)), {norm.epsilon});
  auto spread = [&](const Tensor &vector) { return alongAxis(builder, vector, 1, tensor.rank()); };
  Tensor whole = reshape(builder, normal.tensor, tensor.shape);
  normal.tensor = plus(builder, times(builder, whole, spread(norm.scale)), spread(norm.shift));
  return normal;
}

// With given statistics each step is one op with a constant, which `fold-scales` can move.
Normalized normalizeBatch(GraphBuilder &builder, const Tensor &tensor, int64_t axis,
                          const Norm &norm, const Tensor &mean, const Tensor &variance) {
  auto spread = [&](const Tensor &vector) {
    return alongAxis(builder, vector, axis, tensor.rank());
  };
  if (!mean.value)
    return normalize(builder, tensor, dimensionsBelow(tensor.rank(), axis),
                     {norm.epsilon, spread(norm.scale), spread(norm.shift)});

  Tensor wide = widened(builder, tensor);
  Tensor inverse =
      inverseDeviation(builder, convert(builder, variance, wide.element), norm.epsilon);
  Tensor centered = minus(builder, wide, spread(convert(builder, mean, wide.element)));
  Tensor normal = times(builder, centered, spread(times(builder, inverse, norm.scale)));
  return {plus(builder, normal, spread(norm.shift)), spread(mean), spread(variance),
          spread(inverse)};
}

} // namespace tegula::layers
