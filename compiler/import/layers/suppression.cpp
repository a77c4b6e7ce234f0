#include "compiler/import/layers/suppression.h"

#include "compiler/import/builder/compaction.h"
#include "compiler/import/builder/loops.h"
#include "compiler/import/builder/ordered.h"

using namespace mlir;

namespace tegula::layers {
namespace {

/// What is known of a box: its four coordinates, then its area.
constexpr size_t kArea = 4;

/// The scores that are high enough and the numbers of their boxes, which is mostly far less to
/// sort. A class with fewer than another ends in the lowest score and the number -1.
Tensors keepCandidates(GraphBuilder &builder, const Tensor &scores, const Tensor &numbers,
                       const Tensor &scoreToExceed) {
  Tensor passes = map(builder, scores,
                      [&](Scalar score) { return score > widen(extract(builder, scoreToExceed)); });
  Tensor counts = runningCount(builder, passes, 2);
  Shape shape = withSize(scores.shape, 2, mostTrue(builder, passes));
  return scatter(
      builder,
      {filled(builder, shape, scores.element, -kInfinity),
       filled(builder, shape, numbers.element, -1)},
      {scores, numbers}, {0, 1},
      [&](const Sizes &at) {
        return Destination{extract(builder, passes, at),
                           withSize(at, 2, toIndex(extract(builder, counts, at)) - 1)};
      },
      [](Elements, Elements next) { return Scalars(next); });
}

/// (batch, class, rank): the number of a box, or -1.
Tensor rankBoxes(GraphBuilder &builder, const Suppression &layer) {
  Tensors candidates = {widened(builder, layer.scores),
                        iota(builder, layer.scores.shape, builder.getI32Type(), 2)};
  if (layer.scoreToExceed.value)
    candidates = keepCandidates(builder, candidates[0], candidates[1], layer.scoreToExceed);
  return sort(builder, candidates, 2, [](Elements x) {
    return (x[0] > x[1]) | (notEqual(x[0], x[0]) & equal(x[1], x[1]));
  })[1];
}

/// A tensor for each thing that is known of a box, by rank, so that a turn reads whole vectors.
Tensors measureBoxes(GraphBuilder &builder, const Tensor &boxes, const Tensor &ranked) {
  return mapMany(builder, ranked.shape, readInOrder(ranked), [&](Elements number) {
    Scalars box;
    for (int64_t corner = 0; corner < 4; ++corner)
      box.push_back(widen(extract(
          builder, boxes, {loopIndex(builder, 0), maximum(toIndex(number[0]), 0), corner})));
    Scalar width = box[2] - box[0];
    box.push_back(width * (box[3] - box[1]));
    return box;
  });
}

/// The intersection over the union. Two empty boxes give NaN, which is above no limit.
Scalar overlapOf(Elements first, Elements second) {
  auto higher = [](Scalar left, Scalar right) { return select(left < right, right, left); };
  auto lower = [](Scalar left, Scalar right) { return select(right < left, right, left); };
  Scalars sides;
  for (size_t axis : {0, 1}) {
    Scalar high = lower(first[axis + 2], second[axis + 2]);
    Scalar side = high - higher(first[axis], second[axis]);
    sides.push_back(higher(side.constant(0), side));
  }
  Scalar common = sides[0] * sides[1];
  return common / (first[kArea] + second[kArea] - common);
}

/// A turn's state: whether any class has a box left, which boxes are alive, and the rank of each
/// class's next one. That rank is past the end if there is none.
Tensors stateAfter(GraphBuilder &builder, const Tensor &alive, const Tensor &leaders) {
  Type rank = leaders.element;
  Size count = alive.shape[2];
  Tensor none =
      map(builder, leaders.shape, {}, [&](Elements) { return numberOf(builder, count, rank); });
  Tensor next = reduce(builder, alive.shape, {readInOrder(alive), readInOrder(leaders)}, none,
                       {0, 1}, [&](Elements first, Elements x) {
                         Scalar own = numberOf(builder, loopIndex(builder, 2), rank);
                         Scalar offered =
                             select(x[0] & (own > x[1]), own, numberOf(builder, count, rank));
                         return Scalars{minimum(first[0], offered)};
                       })[0];
  Tensor isLeft =
      map(builder, next, [&](Scalar leader) { return leader < numberOf(builder, count, rank); });
  Tensor goesOn = reshape(builder, reduceOver(builder, Reduction::Maximum, isLeft, {0, 1}), {});
  return {goesOn, alive, next};
}

Tensor removeCovered(GraphBuilder &builder, const Tensors &measures, const Tensor &limit,
                     const Tensor &alive, const Tensor &leaders) {
  SmallVector<Read> reads = llvm::map_to_vector(measures, readInOrder);
  reads.append({readInOrder(alive), readInOrder(leaders)});
  return map(builder, alive.shape, reads, [&](Elements x) {
    Sizes at = loopIndices(builder, 3);
    Scalar leader = x.back();
    Scalars leading;
    for (const Tensor &measure : measures)
      leading.push_back(
          extract(builder, measure, withSize(at, 2, clampInto(toIndex(leader), alive.shape[2]))));

    Scalar overlap = overlapOf(leading, x);
    Scalar largest = widen(extract(builder, limit));
    Type wider = bitWidth(largest.type) > bitWidth(overlap.type) ? largest.type : overlap.type;
    Scalar isCovered = convert(overlap, wider) > convert(largest, wider);
    return x[measures.size()] & ~(isCovered & (numberOf(builder, at[2], leader.type) > leader));
  });
}

/// Whether each box stays, by rank.
Tensor takeTurns(GraphBuilder &builder, const Suppression &layer, const Tensor &ranked) {
  Tensors measures = measureBoxes(builder, layer.boxes, ranked);
  Shape classes = pick(ranked.shape, {0, 1});
  Tensor exists = map(builder, ranked, [](Scalar number) { return number > -1; });
  Tensors first = stateAfter(builder, exists, filled(builder, classes, builder.getI32Type(), -1));
  auto turn = [&](Size, const Tensors &old) {
    Tensor alive = removeCovered(builder, measures, layer.largestOverlap, old[1], old[2]);
    return stateAfter(builder, alive, old[2]);
  };
  Tensors last = iterate(builder, layer.most, first, turn, /*isConditional=*/true);
  if (builder.hasFailed())
    return exists;
  return map(builder, last[1].shape, {readInOrder(last[1]), readInOrder(last[2])}, [&](Elements x) {
    return x[0] & (numberOf(builder, loopIndex(builder, 2), x[1].type) < x[1]);
  });
}

} // namespace

Tensor suppressOverlaps(GraphBuilder &builder, const Suppression &layer) {
  const Shape &shape = layer.scores.shape;
  builder.unify(layer.boxes.shape, {shape[0], shape[2], 4}, "the boxes and the scores");
  builder.check(builder.lessOrEqual(shape[2], std::numeric_limits<int32_t>::max()),
                "{0} boxes are too many", {shape[2]});
  if (builder.hasFailed() || isEmpty(shape))
    return undefined(builder, {0, 3}, builder.getI64Type());

  Tensor ranked = rankBoxes(builder, layer);
  Tensor numbers = numbersOfTrue(builder, takeTurns(builder, layer, ranked));
  Shape divisors = llvm::map_to_vector<4>(ranked.shape, [](Size size) { return maximum(size, 1); });
  return map(builder, {numbers.shape[0], 3}, readAlong(numbers, 0), [&](Elements x) {
    Sizes position = delinearize(toIndex(x[0]), divisors);
    position[2] = toIndex(extract(builder, ranked, position));
    return numberOf(builder, lookUp(builder, {0, 1, 2}, position, loopIndex(builder, 1), 0),
                    x[0].type);
  });
}

} // namespace tegula::layers
