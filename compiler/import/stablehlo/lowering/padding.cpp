// The ops that pad and concatenate.
#include "compiler/import/builder/padding.h"

#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// The dynamic op has its amounts as three more operands.
Tensors lowerPad(const SourceOp &op) {
  const Tensor &operand = op.operands[0];
  const Tensor &filler = op.operands[1];
  int64_t rank = operand.rank();
  bool isDynamic = op.operands.size() == 5;
  Sizes low = isDynamic ? op.integersIn(2, rank) : op.attributes.indices("edge_padding_low", rank);
  Sizes high =
      isDynamic ? op.integersIn(3, rank) : op.attributes.indices("edge_padding_high", rank);
  Sizes interior =
      isDynamic ? op.integersIn(4, rank) : op.attributes.indices("interior_padding", rank, 0);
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

void addPaddingRules(RuleTable &table) {
  table.add({
      {"stablehlo.pad", lowerPad, 2, Moves},
      {"stablehlo.dynamic_pad", lowerPad, 5, Moves},
      {"stablehlo.concatenate", lowerConcatenate, atLeast(1), Moves},
  });
}

} // namespace tegula::stablehlo
