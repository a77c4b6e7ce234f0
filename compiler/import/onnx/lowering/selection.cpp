// Choosing elements by their values. Where the data decides a size, the host reads it back.
#include "compiler/import/builder/loops.h"
#include "compiler/import/builder/ordered.h"
#include "compiler/import/onnx/lowering/operations.h"

#include <array>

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

/// How many of the booleans are true up to each one, itself included.
Tensor runningCount(GraphBuilder &builder, const Tensor &truths, int64_t axis) {
  Tensor ones = convert(builder, truths, builder.getI64Type());
  if (isEmpty(ones.shape))
    return ones;
  return scan(builder, {ones}, axis, /*isReversed=*/false,
              [](Elements running, Elements next) { return Scalars{running[0] + next[0]}; })[0];
}

/// The largest number of booleans that are true in any row.
Size mostTrue(GraphBuilder &builder, const Tensor &truths) {
  Tensor counts = reduceOver(builder, Reduction::Sum,
                             convert(builder, truths, builder.getI64Type()), truths.rank() - 1);
  counts = reduceOver(builder, Reduction::Maximum, counts, dimensionsBelow(truths.rank() - 1));
  return maximum(integerAt(builder, counts), 0);
}

/// A vector of `length` with each value at its position, unless that is negative.
Tensor place(GraphBuilder &builder, const Tensor &values, const Tensor &positions, Size length) {
  return scatter(
      builder, {filled(builder, length, values.element, 0)}, values, 0,
      [&](const Sizes &at) {
        Size position = toIndex(extract(builder, positions, at));
        return Destination{builder.isWithin(position, length), {position}};
      },
      [](Elements, Elements next) { return Scalars(next); })[0];
}

/// The row-major numbers of the booleans that are true, in order.
Tensor numbersOfTrue(GraphBuilder &builder, const Tensor &truths) {
  Tensor flat = flatten(builder, truths);
  Tensor ranks = applyTo(builder, {runningCount(builder, flat, 0), flat},
                         [](Elements x) { return select(x[1], x[0] - 1, x[0].constant(-1)); });
  return place(builder, counting(builder, flat.shape), ranks, mostTrue(builder, flat));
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

/// The intersection of two boxes over their union, or 0 if they do not meet.
Scalar overlapOf(Elements first, Elements second, bool areCentered) {
  Scalar common = first[0].constant(1);
  Scalar areas[] = {common, common};
  for (size_t axis : {0, 1}) {
    Scalars lows;
    Scalars highs;
    for (auto [box, area] : llvm::zip(std::array{first, second}, areas)) {
      lows.push_back(areCentered ? box[axis] - box[axis + 2] / 2
                                 : minimum(box[axis], box[axis + 2]));
      highs.push_back(areCentered ? box[axis] + box[axis + 2] / 2
                                  : maximum(box[axis], box[axis + 2]));
      area = area * (highs.back() - lows.back());
    }
    common = common *
             maximum(minimum(highs[0], highs[1]) - maximum(lows[0], lows[1]), common.constant(0));
  }
  return select(common > 0, common / (areas[0] + areas[1] - common), common.constant(0));
}

/// All are (batch, class, rank). Each box that is still alive in its turn removes the later ones
/// that overlap it.
Tensor suppressOverlaps(Node &node, const Tensor &order, const Tensor &alive, const Tensor &limit) {
  GraphBuilder &builder = node.builder;
  bool areCentered = node.flag("center_point_box");
  Tensors left = iterate(builder, alive.shape[2], {alive}, [&](Size turn, const Tensors &old) {
    return Tensors{generate(builder, alive.shape, [&](const Sizes &at) {
      Sizes leader = withSize(at, 2, turn);
      auto boxAt = [&](const Sizes &position) {
        Size box = toIndex(extract(builder, order, position));
        Scalars corners;
        for (int64_t corner = 0; corner < 4; ++corner)
          corners.push_back(extract(builder, node[0], {at[0], box, corner}));
        return corners;
      };
      Scalar isCovered = overlapOf(boxAt(leader), boxAt(at), areCentered) > extract(builder, limit);
      return extract(builder, old[0], at) &
             ~(isCovered & builder.less(turn, at[2]) & extract(builder, old[0], leader));
    })};
  });
  return builder.hasFailed() ? alive : left[0];
}

Tensors lowerNonMaxSuppression(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &scores = node[1];
  auto isGiven = [&](size_t input) { return node.has(input) && !isEmpty(node[input].shape); };
  builder.unify(node[0].shape, {scores.shape[0], scores.shape[2], 4}, "the boxes and the scores");
  Size most = isGiven(2) ? node.integerIn(2) : 0;
  Tensor limit = isGiven(3) ? node.scalar(3) : filled(builder, {}, scores.element, 0);
  Tensor threshold = isGiven(4) ? node.scalar(4) : Tensor();
  if (node.hasFailed())
    return {};

  Tensors sorted = sort(builder, {scores, counting(builder, scores.shape, 2)}, 2,
                        [](Elements x) { return isBelow(-x[0], -x[1]); });
  Tensor alive = map(builder, sorted[0], [&](Scalar score) {
    return threshold.value ? score > extract(builder, threshold) : builder.boolean(true);
  });
  if (threshold.value)
    alive = truncate(builder, alive, 2, minimum(mostTrue(builder, alive), scores.shape[2]));
  alive = suppressOverlaps(node, sorted[1], alive, limit);
  Tensor isKept = apply(builder, {alive, runningCount(builder, alive, 2)}, [&](Elements x) {
    return x[0] & builder.lessOrEqual(toIndex(x[1]), most);
  });

  Tensor numbers = numbersOfTrue(builder, isKept);
  return {map(builder, {numbers.shape[0], 3}, readAlong(numbers, 0), [&](Elements x) {
    Sizes position;
    for (int64_t axis = 0; axis < 3; ++axis)
      position.push_back(toIndex(coordinateOf(builder, x[0], alive.shape, axis)));
    position[2] = toIndex(extract(builder, sorted[1], position));
    return numberOf(builder, lookUp(builder, {0, 1, 2}, position, loopIndex(builder, 1), 0),
                    x[0].type);
  })};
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
