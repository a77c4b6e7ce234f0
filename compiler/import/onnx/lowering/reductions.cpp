// Reducing axes, finding extremes along them, and running totals.
#include "compiler/import/builder/loops.h"
#include "compiler/import/builder/ordered.h"
#include "compiler/import/builder/padding.h"
#include "compiler/import/onnx/lowering/operations.h"
#include "compiler/ir/dialect/lines.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

using Axes = ArrayRef<int64_t>;
/// Takes at least f32, and keeps the axes.
using Reducer = Tensor (*)(GraphBuilder &, const Tensor &, Axes);

template <Reduction Kind>
Tensor plain(GraphBuilder &builder, const Tensor &tensor, Axes axes) {
  return reduceOver(builder, Kind, tensor, axes);
}

Tensor sumOfMagnitudes(GraphBuilder &builder, const Tensor &tensor, Axes axes) {
  return reduceOver(builder, Reduction::Sum, map(builder, tensor, absolute), axes);
}

Tensor sumOfSquares(GraphBuilder &builder, const Tensor &tensor, Axes axes) {
  return reduceOver(builder, Reduction::Sum, times(builder, tensor, tensor), axes);
}

Tensor asFloats(GraphBuilder &builder, const Tensor &tensor) {
  return hasKind(tensor.element, kFloat) ? tensor : convert(builder, tensor, builder.getF64Type());
}

Tensor length(GraphBuilder &builder, const Tensor &tensor, Axes axes) {
  return map(builder, sumOfSquares(builder, asFloats(builder, tensor), axes), squareRoot);
}

Tensor logOfSum(GraphBuilder &builder, const Tensor &tensor, Axes axes) {
  return map(builder, reduceOver(builder, Reduction::Sum, asFloats(builder, tensor), axes),
             logarithm);
}

Tensor logOfSumOfExponentials(GraphBuilder &builder, const Tensor &tensor, Axes axes) {
  Tensor real = asFloats(builder, tensor);
  Tensor shift = map(builder, reduceOver(builder, Reduction::Maximum, real, axes), [](Scalar most) {
    return select(absolute(most) < kInfinity, most, most.constant(0));
  });
  Tensor terms =
      applyTo(builder, {real, shift}, [](Elements x) { return exponential(x[0] - x[1]); });
  return plus(builder, logOfSum(builder, terms, axes), shift);
}

template <Reducer Function>
Tensors lowerReduce(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  bool keepsAxes = node.flag("keepdims", true);
  Sizes axes = node.axes(node.integersIn(1, "axes"), input.rank());
  if (!node.flag("noop_with_empty_axes") && axes.empty())
    llvm::append_range(axes, dimensionsBelow(input.rank()));

  return forEachSetOfAxes(builder, axes, input.rank(), [&](Axes known) -> Tensors {
    Tensor reduced = Function(builder, widened(builder, input), known);
    reduced = keepsAxes ? reduced : squeeze(builder, reduced, known);
    return {convert(builder, reduced, input.element)};
  });
}

/// The position of the first or last extreme, with the axis kept. NaN beats any number.
Tensor findExtreme(GraphBuilder &builder, const Tensor &input, int64_t axis, bool isMaximum,
                   bool takesLast) {
  Dimensions kept = dimensionsBelow(input.rank(), axis);
  Shape shape = pick(input.shape, kept);
  Type position = builder.getI64Type();
  Tensors initial = {
      neutral(builder, isMaximum ? Reduction::Maximum : Reduction::Minimum, shape, input.element),
      filled(builder, shape, position, 0)};
  Tensor positions = iota(builder, input.shape, position, axis);

  Tensors best =
      reduce(builder, input.shape, {readInOrder(input), readInOrder(positions)}, initial, kept,
             [&](Elements old, Elements next) -> Scalars {
               Scalar isOldNaN = notEqual(old[0], old[0]);
               Scalar isNextNaN = notEqual(next[0], next[0]);
               Scalar isBetter =
                   (isMaximum ? next[0] > old[0] : next[0] < old[0]) | (isNextNaN & ~isOldNaN);
               Scalar isTied = equal(next[0], old[0]) | (isNextNaN & isOldNaN);
               Scalar wins =
                   isBetter | (isTied & (takesLast ? next[1] > old[1] : next[1] < old[1]));
               return {select(wins, next[0], old[0]), select(wins, next[1], old[1])};
             });
  return unsqueeze(builder, best[1], axis);
}

template <bool IsMaximum>
Tensors lowerArgExtreme(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t axis = node.axis("axis", node[0].rank(), 0);
  builder.checkAtLeast(node[0].shape[axis], 1, "the size of the axis");
  Tensor found = findExtreme(builder, widened(builder, node[0]), axis, IsMaximum,
                             node.flag("select_last_index"));
  return {node.flag("keepdims", true) ? found : squeeze(builder, found, axis)};
}

/// Before opset 13 all axes from the given one on count as one.
Tensors lowerHardmax(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor input = node[0];
  int64_t axis = node.axis("axis", input.rank(), node.opset() < 13 ? 1 : -1);
  if (node.opset() < 13) {
    Shape shape(ArrayRef(input.shape).take_front(axis));
    shape.push_back(product(ArrayRef(input.shape).drop_front(axis)));
    input = reshape(builder, input, shape);
  }
  Tensor found =
      findExtreme(builder, widened(builder, input), axis, /*isMaximum=*/true, /*takesLast=*/false);
  Tensor hot = apply(builder, {iota(builder, input.shape, found.element, axis), found},
                     [&](Elements x) { return convert(equal(x[0], x[1]), input.element); });
  return {reshape(builder, hot, node[0].shape)};
}

template <Reduction Kind>
Tensors lowerCumulative(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  bool isExclusive = node.flag("exclusive");
  bool isReversed = node.flag("reverse");
  Sizes axes = node.axes(node.integersIn(1, 1), input.rank());
  return forEachSetOfAxes(builder, axes, input.rank(), [&](Axes known) -> Tensors {
    Tensor totals = widened(builder, input);
    if (isEmpty(input.shape))
      return {input};
    totals = scan(builder, {totals}, known[0], isReversed, [](Elements running, Elements next) {
      return Scalars{combine(Kind, running[0], next[0])};
    })[0];

    SmallVector<Padding> shift(input.rank());
    if (isExclusive)
      shift[known[0]] = {isReversed ? -1 : 1, isReversed ? 1 : -1};
    totals = pad(builder, totals, shift,
                 [&] { return builder.constant(totals.element, Kind == Reduction::Sum ? 0 : 1); });
    return {convert(builder, reshape(builder, totals, input.shape), input.element)};
  });
}

Tensors lowerLogCumSumExp(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t axis = node.axis("axis", node[0].rank(), 0);
  if (isEmpty(node[0].shape))
    return {node[0]};
  Tensors totals =
      scan(builder, {widened(builder, node[0])}, axis, /*isReversed=*/false,
           [](Elements running, Elements next) {
             Scalar most = maximum(running[0], next[0]);
             Scalar rest = compute<math::Log1pOp>(exponential(minimum(running[0], next[0]) - most));
             return Scalars{select(absolute(most) < kInfinity, most + rest, most)};
           });
  totals[0].value.getDefiningOp()->setAttr(kMayRegroupAttr, builder.getUnitAttr());
  return {convert(builder, totals[0], node[0].element)};
}

} // namespace

constexpr Rules kReductionRules = {
    {"ArgMax", "n1+", lowerArgExtreme<true>},
    {"ArgMin", "n1+", lowerArgExtreme<false>},
    {"CumProd", "n1+ i", lowerCumulative<Reduction::Product>},
    {"CumSum", "n1+ i", lowerCumulative<Reduction::Sum>},
    {"Hardmax", "f1+", lowerHardmax},
    {"LogCumSumExp", "f1+", lowerLogCumSumExp},
    {"ReduceL1", "n i?", lowerReduce<sumOfMagnitudes>},
    {"ReduceL2", "n i?", lowerReduce<length>},
    {"ReduceLogSum", "n i?", lowerReduce<logOfSum>},
    {"ReduceLogSumExp", "n i?", lowerReduce<logOfSumOfExponentials>},
    {"ReduceMax", "a i?", lowerReduce<plain<Reduction::Maximum>>},
    {"ReduceMean", "n i?", lowerReduce<meanOver>},
    {"ReduceMin", "a i?", lowerReduce<plain<Reduction::Minimum>>},
    {"ReduceProd", "n i?", lowerReduce<plain<Reduction::Product>>},
    {"ReduceSum", "n i?", lowerReduce<plain<Reduction::Sum>>},
    {"ReduceSumSquare", "n i?", lowerReduce<sumOfSquares>},
};

} // namespace tegula::onnx
