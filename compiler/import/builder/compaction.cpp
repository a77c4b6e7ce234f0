#include "compiler/import/builder/compaction.h"

#include "compiler/import/builder/operations.h"
#include "compiler/import/builder/ordered.h"

namespace tegula::building {

Tensor runningCount(GraphBuilder &builder, const Tensor &truths, int64_t axis) {
  Tensor ones = convert(builder, truths, builder.getI64Type());
  if (isEmpty(ones.shape))
    return ones;
  return scan(builder, {ones}, axis, /*isReversed=*/false,
              [](Elements running, Elements next) { return Scalars{running[0] + next[0]}; })[0];
}

Size mostTrue(GraphBuilder &builder, const Tensor &truths) {
  Tensor counts = reduceOver(builder, Reduction::Sum,
                             convert(builder, truths, builder.getI64Type()), truths.rank() - 1);
  counts = reduceOver(builder, Reduction::Maximum, counts, dimensionsBelow(truths.rank() - 1));
  return maximum(integerAt(builder, counts), 0);
}

Tensor place(GraphBuilder &builder, const Tensor &values, const Tensor &positions, Size length) {
  return scatter(
      builder, {filled(builder, length, values.element, 0)}, values, 0,
      [&](const Sizes &at) {
        Size position = toIndex(extract(builder, positions, at));
        return Destination{builder.isWithin(position, length), {position}};
      },
      [](Elements, Elements next) { return Scalars(next); })[0];
}

Tensor numbersOfTrue(GraphBuilder &builder, const Tensor &truths) {
  Tensor flat = flatten(builder, truths);
  Tensor ranks = applyTo(builder, {runningCount(builder, flat, 0), flat},
                         [](Elements x) { return select(x[1], x[0] - 1, x[0].constant(-1)); });
  return place(builder, iota(builder, flat.shape, ranks.element, 0), ranks,
               mostTrue(builder, flat));
}

} // namespace tegula::building
