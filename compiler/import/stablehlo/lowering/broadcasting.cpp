// chlo's ops that broadcast their operands as NumPy does.

#include "compiler/import/stablehlo/lowering/rules.h"

#include <llvm/ADT/StringExtras.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// An operand of a lower rank lines up with the last dimensions, unless the op says otherwise.
Dimensions alignmentOf(const SourceOp &op, const Tensor &operand, int64_t rank) {
  if (operand.rank() == rank || !op.attributes.get("broadcast_dimensions"))
    return dimensionsBelow(rank, dimensionsBelow(rank - operand.rank()));
  Dimensions dimensions = op.attributes.dimensions("broadcast_dimensions", rank);
  op.requireRank(operand, std::ssize(dimensions), "an operand");
  return dimensions;
}

Tensors broadcastThenLower(const SourceOp &op, const Rule &rule) {
  int64_t rank = 0;
  for (const Tensor &operand : op.operands)
    rank = std::max(rank, operand.rank());

  Shape shape(rank, 1);
  for (const Tensor &operand : op.operands)
    for (auto [size, dimension] : llvm::zip(operand.shape, alignmentOf(op, operand, rank)))
      shape[dimension] = broadcastSize(op.builder, shape[dimension], size);
  if (op.builder.hasFailed())
    return {};

  SourceOp sameShapes = op;
  for (Tensor &operand : sameShapes.operands)
    operand = broadcastChecked(op.builder, operand, shape, alignmentOf(op, operand, rank));
  return rule.lower(sameShapes);
}

} // namespace

/// chlo's `broadcast_add` and the like are the plain ops after NumPy's broadcasting.
void addBroadcastingRules(RuleTable &table) {
  constexpr StringRef kNames =
      "add and atan2 compare complex divide maximum minimum multiply next_after or polygamma power "
      "remainder select shift_left shift_right_arithmetic shift_right_logical subtract xor zeta";
  for (StringRef name : llvm::split(kNames, ' ')) {
    const Rule *plain = table.find(("stablehlo." + name).str());
    Rule rule = plain ? *plain : *table.find(("chlo." + name).str());
    rule.lower = [plain = rule](const SourceOp &op) { return broadcastThenLower(op, plain); };
    rule.name = ("chlo.broadcast_" + name).str();
    table.add(rule);
  }
}

} // namespace tegula::stablehlo
