// A long row is cut into groups. The k greatest elements lie in the k groups with the greatest
// maxima, since any other element has those k maxima before it. So one vectorized pass finds the
// maxima, and two sorts of about sqrt(k n) elements replace one of n.

#include "compiler/import/builder/conversion.h"
#include "compiler/import/builder/ordered.h"

#include <cmath>

using namespace mlir;

namespace tegula::building {
namespace {

using KeyOf = function_ref<Scalar(Scalar)>;

/// A group is a whole number of vectors, and a shorter one would save little.
constexpr int64_t kGroupStep = 16;

/// Sorts by the keys of the first tensor, and keeps the start of each.
Tensors firstSorted(GraphBuilder &builder, const Tensors &tensors, int64_t dimension, Size count,
                    KeyOf keyOf) {
  Tensors sorted = sort(builder, tensors, dimension, [&](ArrayRef<Scalar> elements) {
    Scalar left = keyOf(elements[0]);
    return left > keyOf(elements[1]);
  });
  for (Tensor &tensor : sorted)
    tensor = truncate(builder, tensor, dimension, count);
  return sorted;
}

Shape withLast(Shape shape, Size size) {
  shape.back() = size;
  return shape;
}

/// The greatest key in each whole group of the last dimension.
Tensor groupMaxima(GraphBuilder &builder, const Tensor &tensor, int64_t groupSize, KeyOf keyOf) {
  int64_t last = tensor.rank() - 1;
  Shape groups = withLast(tensor.shape, tensor.shape.back() / groupSize);
  Shape loops = groups;
  loops.push_back(groupSize);
  Tensor grouped =
      reshape(builder, truncate(builder, tensor, last, groups.back() * groupSize), loops);

  Tensor firsts = reshape(builder, truncate(builder, grouped, last + 1, 1), groups);
  return reduce(builder, loops, readInOrder(grouped), map(builder, firsts, keyOf),
                dimensionsBelow(tensor.rank()), [&](ArrayRef<Scalar> best, ArrayRef<Scalar> next) {
                  return Scalars{maximum(best[0], keyOf(next[0]))};
                })[0];
}

/// In ascending order: the positions in the `count` best groups, and those after the last group.
Tensor candidatePositions(GraphBuilder &builder, const Tensor &tensor, int64_t count,
                          int64_t groupSize, KeyOf keyOf) {
  int64_t last = tensor.rank() - 1;
  Tensor maxima = groupMaxima(builder, tensor, groupSize, keyOf);
  Tensor numbers = iota(builder, maxima.shape, builder.getI64Type(), last);
  numbers = firstSorted(builder, {maxima, numbers}, last, count, [](Scalar key) { return key; })[1];
  numbers = firstSorted(builder, {numbers}, last, count, [](Scalar number) { return ~number; })[0];

  Size groups = maxima.shape.back();
  Shape shape = withLast(tensor.shape, tensor.shape.back() % groupSize + count * groupSize);
  return generate(builder, shape, [&](const Sizes &position) {
    Size rank = position.back() / groupSize;
    Size chosen = toIndex(extract(builder, numbers, withLast(position, minimum(rank, count - 1))));
    Size group = select(builder.less(rank, count), chosen, groups);
    return convert(builder.scalar(group * groupSize + position.back() % groupSize),
                   numbers.element);
  });
}

} // namespace

Tensors topK(GraphBuilder &builder, const Tensor &tensor, int64_t dimension, Size count,
             Type positionType, KeyOf keyOf) {
  Size size = tensor.shape[dimension];
  builder.check(builder.lessOrEqual(0, count) & builder.lessOrEqual(count, size),
                "cannot take the top {0} of {1} elements", {count, size});
  if (builder.hasFailed())
    return {};

  int64_t groupSize = 0;
  if (dimension == tensor.rank() - 1 && size.isConstant() && count.isConstant() && !count.is(0))
    groupSize =
        std::llround(std::sqrt(size.constant() / count.constant()) / kGroupStep) * kGroupStep;
  if (groupSize == 0 || isEmpty(tensor.shape) || tensor.rank() == kHighestRank) {
    Tensor positions = iota(builder, tensor.shape, positionType, dimension);
    return firstSorted(builder, {tensor, positions}, dimension, count, keyOf);
  }

  Tensor positions = candidatePositions(builder, tensor, count.constant(), groupSize, keyOf);
  Tensor candidates = generate(builder, positions.shape, [&](const Sizes &position) {
    return extract(builder, tensor,
                   withLast(position, toIndex(extract(builder, positions, position))));
  });
  return firstSorted(builder, {candidates, convert(builder, positions, positionType)}, dimension,
                     count, keyOf);
}

} // namespace tegula::building
