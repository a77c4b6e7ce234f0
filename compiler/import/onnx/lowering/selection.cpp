// Choosing elements by their values. Where the data decides a size, the host reads it back.
#include "compiler/import/builder/compaction.h"
#include "compiler/import/builder/loops.h"
#include "compiler/import/builder/ordered.h"
#include "compiler/import/layers/suppression.h"
#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

/// NaN counts as the largest number.
Scalar isBelow(Scalar left, Scalar right) {
  left = widen(left);
  right = widen(right);
  return left.is(kFloat) ? (left < right) | (notEqual(right, right) & equal(left, left))
                         : left < right;
}

/// Sorts all by the first, stably.
Tensors sortByFirst(GraphBuilder &builder, const Tensors &tensors, int64_t axis) {
  return sort(builder, tensors, axis, [&](Elements x) { return isBelow(x[0], x[1]); });
}

Tensor counting(GraphBuilder &builder, ArrayRef<Size> shape, int64_t axis = 0) {
  return iota(builder, shape, builder.getI64Type(), axis);
}

/// Inside a loop nest: one coordinate of the position that a row-major number stands for.
Scalar coordinateOf(GraphBuilder &builder, Scalar number, const Shape &shape, Size axis) {
  Shape divisors = llvm::map_to_vector<4>(shape, [](Size size) { return maximum(size, 1); });
  Dimensions all = dimensionsBelow(std::ssize(shape));
  return numberOf(builder,
                  lookUp(builder, Sizes(all.begin(), all.end()),
                         delinearize(toIndex(number), divisors), axis, 0),
                  number.type);
}

Tensors lowerTopK(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  int64_t axis = node.axis("axis", input.rank(), -1);
  Size count = node.has(1) ? node.sizesIn(1, 1)[0] : node.positive("k");
  node.get("sorted");
  bool takesLargest = node.flag("largest", true);
  return topK(builder, input, axis, count, builder.getI64Type(), [&](Scalar key) {
    // Both zeros are one key, and so are all NaNs.
    if (key.is(kFloat)) {
      Scalar ordered = totalOrderKey(select(equal(key, 0), key.constant(0), key));
      key = select(equal(key, key), ordered, extreme(builder, ordered.type, /*isHighest=*/true));
    }
    return takesLargest ? key : ~key;
  });
}

Tensors lowerNonZero(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor numbers = numbersOfTrue(builder, convert(builder, node[0], builder.getI1Type()));
  return {map(builder, {node[0].rank(), numbers.shape[0]}, readAlong(numbers, 1), [&](Elements x) {
    return coordinateOf(builder, x[0], node[0].shape, loopIndex(builder, 0));
  })};
}

/// Without an axis, these two work on the flattened input.
std::pair<Tensor, int64_t> inputAndAxis(Node &node) {
  if (!node.get("axis"))
    return {flatten(node.builder, node[0]), 0};
  return {node[0], node.axis("axis", node[0].rank())};
}

Tensors lowerCompress(Node &node) {
  auto [input, axis] = inputAndAxis(node);
  if (node.hasFailed())
    return {};
  return {gather(node.builder, input, numbersOfTrue(node.builder, node[1]), axis)};
}

/// The numbers of a matrix's rows, in lexicographic order: a stable sort by each column from the
/// last.
Tensor orderRows(GraphBuilder &builder, const Tensor &rows) {
  Tensor order = counting(builder, rows.shape[0]);
  Tensors sorted = iterate(builder, rows.shape[1], {order}, [&](Size number, const Tensors &old) {
    Tensor keys = map(builder, old[0], [&](Scalar row) {
      return extract(builder, rows, {toIndex(row), rows.shape[1] - 1 - number});
    });
    return Tensors{sortByFirst(builder, {keys, old[0]}, 0)[1]};
  });
  return builder.hasFailed() ? order : sorted[0];
}

Tensors lowerUnique(Node &node) {
  GraphBuilder &builder = node.builder;
  auto [input, axis] = inputAndAxis(node);
  if (node.hasFailed())
    return {};
  Size length = input.shape[axis];
  Tensor rows = reshape(builder, moveAxis(builder, input, axis, 0),
                        {length, product(pick(input.shape, dimensionsBelow(input.rank(), axis)))});
  Tensor order = orderRows(builder, rows);

  // In that order, a group of equal rows starts wherever one differs from the row before it.
  Tensor differences = generate(builder, rows.shape, [&](const Sizes &at) {
    auto read = [&](Size rank) {
      return extract(builder, rows, {toIndex(extract(builder, order, rank)), at[1]});
    };
    Scalar own = read(at[0]);
    Scalar before = read(maximum(at[0] - 1, 0));
    return isBelow(own, before) | isBelow(before, own);
  });
  Tensor isFirst =
      map(builder, flatten(builder, reduceOver(builder, Reduction::Maximum, differences, 1)),
          [&](Scalar differs) { return differs | builder.equal(loopIndex(builder, 0), 0); });
  Tensor starts = numbersOfTrue(builder, isFirst);
  Size groups = starts.shape[0];
  Tensor firsts = gather(builder, order, starts, 0);
  Tensor counts = map(builder, starts, [&](Scalar start) {
    Size next = loopIndex(builder, 0) + 1;
    return select(builder.less(next, groups), extract(builder, starts, minimum(next, groups - 1)),
                  numberOf(builder, length, start.type)) -
           start;
  });
  Tensor groupOf =
      map(builder, runningCount(builder, isFirst, 0), [](Scalar count) { return count - 1; });
  groupOf = place(builder, groupOf, order, length);

  if (!node.flag("sorted", true)) {
    Tensors asMet = sortByFirst(builder, {firsts, counts, counting(builder, groups)}, 0);
    firsts = asMet[0];
    counts = asMet[1];
    groupOf =
        gather(builder, place(builder, counting(builder, groups), asMet[2], groups), groupOf, 0);
  }
  return {gather(builder, input, firsts, axis), firsts, groupOf, counts};
}

/// A box is given by any two opposite corners, or by its center and its sides.
Tensor lowAndHighCorners(Node &node) {
  GraphBuilder &builder = node.builder;
  bool areCentered = node.flag("center_point_box");
  return generate(builder, node[0].shape, [&](const Sizes &at) {
    Scalar first = extract(builder, node[0], withSize(at, 2, at[2] % 2));
    Scalar second = extract(builder, node[0], withSize(at, 2, at[2] % 2 + 2));
    Scalar low = areCentered ? first - second / 2 : minimum(first, second);
    Scalar high = areCentered ? first + second / 2 : maximum(first, second);
    return select(builder.less(at[2], 2), low, high);
  });
}

Tensors lowerNonMaxSuppression(Node &node) {
  GraphBuilder &builder = node.builder;
  auto isGiven = [&](size_t input) { return node.has(input) && !isEmpty(node[input].shape); };
  builder.unify(node[0].shape[2], 4, "the numbers of a box and 4");
  layers::Suppression layer{.boxes = lowAndHighCorners(node),
                            .scores = node[1],
                            .largestOverlap = isGiven(3) ? node.scalar(3)
                                                         : filled(builder, {}, node[1].element, 0),
                            .scoreToExceed = isGiven(4) ? node.scalar(4) : Tensor(),
                            .most = isGiven(2) ? maximum(node.integerIn(2), 0) : 0};
  return {layers::suppressOverlaps(builder, layer)};
}

} // namespace

constexpr Rules kSelectionRules = {
    {"Compress", "a1+ b1", lowerCompress},
    {"NonMaxSuppression", "F3 F3 i? F? F?", lowerNonMaxSuppression},
    {"NonZero", "a", lowerNonZero},
    {"TopK", "n1+ i?", lowerTopK},
    {"Unique", "a", lowerUnique},
};

} // namespace tegula::onnx
