#include "compiler/import/stablehlo/lowering/padding.h"

#include "compiler/import/stablehlo/lowering/constants.h"
#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// A vector of elements may try every part, so many parts are copied into place one by one instead.
constexpr size_t kMostPartsInOneNest = 16;

Index spreadSize(Index size, Index step) {
  return step.is(1) ? size : maximum((size - 1) * step + 1, 0);
}

bool addsElements(Index amount) {
  return !amount.isConstant() || amount.constant() > 0;
}

bool cutsElements(Index amount) {
  return !amount.isConstant() || amount.constant() < 0;
}

struct Part {
  Tensor tensor;
  Index start;
};

/// Finds the part that holds a position by bisection.
Scalar extractFromParts(GraphBuilder &builder, ArrayRef<Part> parts, int64_t dimension,
                        Indices position) {
  if (parts.size() == 1) {
    const Part &part = parts.front();
    position[dimension] = part.tensor.shape[dimension].is(1) ? 0 : position[dimension] - part.start;
    return extract(builder, part.tensor, position);
  }
  size_t half = parts.size() / 2;
  auto from = [&](ArrayRef<Part> some) {
    return Scalars{extractFromParts(builder, some, dimension, position)};
  };
  return builder.branch(
      builder.less(position[dimension], parts[half].start),
      [&] { return from(parts.take_front(half)); },
      [&] { return from(parts.drop_front(half)); })[0];
}

Tensors padWith(const SourceOp &op, const Indices &low, const Indices &high,
                const Indices &interior) {
  const Tensor &operand = op.operands[0];
  const Tensor &filler = op.operands[1];
  op.requireRank(filler, 0, "a padding value");
  op.requireSameElement(operand, filler);

  SmallVector<Padding> paddings;
  for (auto [dimension, size] : llvm::enumerate(operand.shape)) {
    op.builder.checkAtLeast(interior[dimension], 0, "interior padding");
    paddings.push_back({low[dimension], high[dimension], interior[dimension] + 1});
    if (!paddings.back().isNone())
      op.builder.checkAtLeast(paddings.back().paddedSize(size), 0, "a padded size");
  }
  if (op.builder.hasFailed())
    return {};
  return {pad(op.builder, operand, paddings, [&] { return onlyElement(op.builder, filler); })};
}

Tensors lowerPad(const SourceOp &op) {
  int64_t rank = op.operands[0].rank();
  Indices low = op.attributes.indices("edge_padding_low", rank);
  Indices high = op.attributes.indices("edge_padding_high", rank);
  return padWith(op, low, high, op.attributes.indices("interior_padding", rank, 0));
}

Tensors lowerDynamicPad(const SourceOp &op) {
  int64_t rank = op.operands[0].rank();
  Indices low = op.integersIn(2, rank);
  Indices high = op.integersIn(3, rank);
  return padWith(op, low, high, op.integersIn(4, rank));
}

Tensors lowerConcatenate(const SourceOp &op) {
  const Tensor &first = op.operands[0];
  int64_t dimension = op.attributes.dimension("dimension", first.rank());
  for (const Tensor &part : op.operands) {
    if (!op.requireRank(part, first.rank(), "operands") || !op.requireSameElement(first, part))
      return {};
    for (int64_t other : dimensionsBelow(first.rank(), dimension))
      op.builder.unify(first.shape[other], part.shape[other],
                       "dimension " + Twine(other) + " of the operands");
  }
  return {concatenate(op.builder, op.operands, dimension)};
}

} // namespace

Index Padding::paddedSize(Index size) const {
  return spreadSize(size, step) + (low + high);
}

Tensor pad(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Padding> paddings,
           function_ref<Scalar()> filler) {
  if (llvm::all_of(paddings, [](const Padding &padding) { return padding.isNone(); }))
    return tensor;

  Shape shape;
  Shape spread;
  for (auto [padding, size] : llvm::zip(paddings, tensor.shape)) {
    Index padded = padding.paddedSize(size);
    shape.push_back(cutsElements(padding.low) || cutsElements(padding.high) ? maximum(padded, 0)
                                                                            : padded);
    spread.push_back(spreadSize(size, padding.step));
  }

  return generate(builder, shape, [&](Indices position) {
    Scalar isInside = builder.boolean(!isEmpty(tensor.shape));
    for (auto [index, padding, size] : llvm::zip(position, paddings, spread)) {
      index = index - padding.low;
      if (addsElements(padding.low) || addsElements(padding.high))
        isInside = isInside & builder.isWithin(index, size);
      isInside = isInside & builder.equal(index % padding.step, 0);
      index = index / padding.step;
    }
    return builder.branch(
        isInside, [&] { return Scalars{extract(builder, tensor, position)}; },
        [&] { return Scalars{filler()}; })[0];
  });
}

Tensor concatenate(GraphBuilder &builder, ArrayRef<Tensor> tensors, int64_t dimension) {
  SmallVector<Part> parts;
  Index end = 0;
  for (const Tensor &tensor : tensors) {
    if (!tensor.shape[dimension].is(0))
      parts.push_back({tensor, end});
    end = end + tensor.shape[dimension];
  }
  if (parts.size() <= 1)
    return parts.empty() ? tensors.front() : parts.front().tensor;

  Shape shape = llvm::map_to_vector<4>(tensors.front().shape,
                                       [&](Index size) { return builder.resolve(size); });
  shape[dimension] = end;
  if (parts.size() <= kMostPartsInOneNest)
    return generate(builder, shape, [&](const Indices &position) {
      return extractFromParts(builder, parts, dimension, position);
    });

  Tensor result = undefined(builder, shape, tensors.front().element);
  for (const Part &part : parts) {
    Indices offsets(shape.size(), 0);
    offsets[dimension] = part.start;
    result = updateSlice(builder, result, part.tensor, offsets);
  }
  return result;
}

void addPaddingRules(RuleTable &table) {
  using enum Quantized;
  table.add({
      {"stablehlo.pad", lowerPad, 2, Moves},
      {"stablehlo.dynamic_pad", lowerDynamicPad, 5, Moves},
      {"stablehlo.concatenate", lowerConcatenate, atLeast(1), Moves},
  });
}

} // namespace tegula::stablehlo
