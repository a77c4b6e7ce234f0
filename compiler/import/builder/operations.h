// The steps that layers and ONNX's rules are made of. All of them check the sizes that they
// need to agree, and trust the ranks and axes that they are given.
#pragma once

#include "compiler/import/builder/conversion.h"
#include "compiler/import/builder/functions.h"
#include "compiler/import/builder/known_sizes.h"
#include "compiler/import/builder/known_values.h"

#include <limits>

namespace tegula::building {

using Elements = llvm::ArrayRef<Scalar>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A number beside an element takes the element's type.
inline Scalar operator+(Scalar left, double right) {
  return left + left.constant(right);
}
inline Scalar operator-(Scalar left, double right) {
  return left - left.constant(right);
}
inline Scalar operator*(Scalar left, double right) {
  return left * left.constant(right);
}
inline Scalar operator/(Scalar left, double right) {
  return left / left.constant(right);
}
inline Scalar operator-(double left, Scalar right) {
  return right.constant(left) - right;
}
inline Scalar operator/(double left, Scalar right) {
  return right.constant(left) / right;
}
inline Scalar operator<(Scalar left, double right) {
  return left < left.constant(right);
}
inline Scalar operator>(Scalar left, double right) {
  return left > left.constant(right);
}
inline Scalar equal(Scalar left, double right) {
  return equal(left, left.constant(right));
}

Scalar exponential(Scalar number);
Scalar logarithm(Scalar number);
Scalar squareRoot(Scalar number);
Scalar hyperbolicTangent(Scalar number);
Scalar roundDown(Scalar number);
Scalar roundUp(Scalar number);
Scalar roundToEven(Scalar number);
Scalar clamp(Scalar number, double lowest, double highest);
/// The remainder of a division that rounds down, which has the divisor's sign.
Scalar modulo(Scalar dividend, Scalar divisor);
Scalar relu(Scalar x);
Scalar elu(Scalar x, double alpha);
Scalar softplus(Scalar x);
Scalar gelu(Scalar number, bool usesTanh);
/// A size or a position as a number of another type.
Scalar numberOf(GraphBuilder &builder, Size index, mlir::Type type);
/// The lowest or highest element of a type, which for a float is infinite.
Scalar extreme(GraphBuilder &builder, mlir::Type element, bool isHighest);
/// To a narrower number. Integers round to even, and both they and floats stop at their limits.
Scalar convertSaturating(Scalar number, mlir::Type type);

/// A formula of the elements of tensors, after NumPy's broadcasting.
Tensor apply(GraphBuilder &builder, llvm::ArrayRef<Tensor> tensors,
             llvm::function_ref<Scalar(Elements)> formula);
/// The same, but the shape is that of the first tensor, and so is the type. Narrow floats are
/// computed in f32.
Tensor applyTo(GraphBuilder &builder, llvm::ArrayRef<Tensor> tensors,
               llvm::function_ref<Scalar(Elements)> formula);
/// `plus` and `times` leave `tensor` as it is if the other is absent.
Tensor plus(GraphBuilder &builder, const Tensor &tensor, const Tensor &other);
Tensor minus(GraphBuilder &builder, const Tensor &tensor, const Tensor &other);
Tensor times(GraphBuilder &builder, const Tensor &tensor, const Tensor &other);
Tensor scaled(GraphBuilder &builder, const Tensor &tensor, double factor);
/// Narrow floats as f32.
Tensor widened(GraphBuilder &builder, const Tensor &tensor);
/// A vector, shaped to be broadcast along one axis of a tensor of the given rank. An absent one
/// stays absent.
Tensor alongAxis(GraphBuilder &builder, const Tensor &vector, int64_t axis, int64_t rank);

enum class Reduction : uint8_t { Sum, Product, Maximum, Minimum };

Scalar combine(Reduction reduction, Scalar left, Scalar right);
/// A tensor of the element that changes no other.
Tensor neutral(GraphBuilder &builder, Reduction reduction, llvm::ArrayRef<Size> shape,
               mlir::Type element);
/// Combines the elements into `initial`, which has the tensor's `kept` axes.
Tensor accumulate(GraphBuilder &builder, Reduction reduction, const Tensor &tensor,
                  const Tensor &initial, llvm::ArrayRef<int64_t> kept);
/// The axes stay, with a size of 1.
Tensor reduceOver(GraphBuilder &builder, Reduction reduction, const Tensor &tensor,
                  llvm::ArrayRef<int64_t> axes);
Tensor meanOver(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<int64_t> axes);
/// The axes from `first` on.
Dimensions axesFrom(int64_t first, int64_t rank);
/// Drops axes whose size is 1.
Tensor squeeze(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<int64_t> axes);
Tensor unsqueeze(GraphBuilder &builder, const Tensor &tensor, int64_t axis);
Tensor flatten(GraphBuilder &builder, const Tensor &tensor);
Tensor moveAxis(GraphBuilder &builder, const Tensor &tensor, int64_t from, int64_t to);
/// The same, but the elements really move, for a reader that comes back to them many times.
Tensor storeWithAxisMoved(GraphBuilder &builder, const Tensor &tensor, int64_t from, int64_t to);

/// The part must exist.
Tensor sliceAlong(GraphBuilder &builder, const Tensor &tensor, int64_t axis, Size start,
                  Size length);
/// The same for one position, whose axis is dropped.
Tensor sliceAt(GraphBuilder &builder, const Tensor &tensor, int64_t axis, Size position);
/// Consecutive parts. `what` names their total and the size, which are checked to agree.
Tensors splitAlong(GraphBuilder &builder, const Tensor &tensor, int64_t axis,
                   llvm::ArrayRef<Size> lengths, const llvm::Twine &what);
/// `concatenate`, with a check of the ranks and of the other sizes.
Tensor join(GraphBuilder &builder, llvm::ArrayRef<Tensor> parts, int64_t axis);

/// Checks that each of the integers lies in [lowest, end).
void checkIndices(GraphBuilder &builder, const Tensor &indices, Size lowest, Size end);
/// Inside a loop nest: where a checked index points. A negative one counts from the end.
Size positionOf(Scalar index, Size size);
/// Replaces an axis by those of the indices, as Gather does.
Tensor gather(GraphBuilder &builder, const Tensor &data, const Tensor &indices, int64_t axis);

/// A sum of products as a formula such as "bik,kj->bij" spells it, with any character as a letter.
Tensor sumOfProducts(GraphBuilder &builder, llvm::StringRef formula, const Tensor &left,
                     const Tensor &right, mlir::Type element = nullptr);

/// Sums the product of the first two inputs over the loops that are not `kept`, into a tensor of
/// type `element`. Narrow floats accumulate in f32.
Tensor contract(GraphBuilder &builder, llvm::ArrayRef<Size> loops, llvm::ArrayRef<Read> inputs,
                llvm::ArrayRef<int64_t> kept, mlir::Type element);

} // namespace tegula::building
