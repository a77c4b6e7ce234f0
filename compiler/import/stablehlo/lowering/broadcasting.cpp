#include "compiler/import/stablehlo/lowering/broadcasting.h"

#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// The size that NumPy's rule gives to two sizes. Whether both reach it is checked later.
Index broadcastSize(GraphBuilder &builder, Index left, Index right) {
  left = builder.resolve(left);
  right = builder.resolve(right);
  if (left.is(1) || (right.isConstant() && !right.is(1)))
    return right;
  if (left.isConstant() || right.is(1) || left.isSameAs(right))
    return left;
  return select(builder.equal(left, 1), right, left);
}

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

Tensor broadcastChecked(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Index> shape,
                        ArrayRef<int64_t> dimensions) {
  Shape sizes;
  Indices steps;
  for (auto [declared, dimension] : llvm::zip(tensor.shape, dimensions)) {
    Index size = builder.resolve(declared);
    Index target = builder.resolve(shape[dimension]);
    if (size.is(1)) {
      steps.emplace_back(0);
    } else if (size.isConstant() || size.isSameAs(target) || target.is(1)) {
      size = builder.unify(size, target, "a dimension and its broadcast");
      steps.emplace_back(1);
    } else {
      Scalar isKept = builder.equal(size, target);
      builder.check(isKept | builder.equal(size, 1), "cannot broadcast a size of {0} to {1}",
                    {size, target});
      steps.push_back(select(isKept, 1, 0));
    }
    sizes.push_back(size.isConstant() ? size : declared);
  }

  Tensor refined = reshape(builder, tensor, sizes);
  if (llvm::all_of(steps, [](Index step) { return step.isConstant(); }))
    return broadcast(builder, refined, shape, dimensions);
  return generate(builder, shape, [&](const Indices &position) {
    Indices from = pick(position, dimensions);
    for (auto [index, step] : llvm::zip(from, steps))
      index = index * step;
    return extract(builder, refined, from);
  });
}

/// chlo's `broadcast_add` and the like are the plain ops after NumPy's broadcasting.
void addBroadcastingRules(RuleTable &table) {
  for (StringRef name : {"add",
                         "and",
                         "atan2",
                         "compare",
                         "complex",
                         "divide",
                         "maximum",
                         "minimum",
                         "multiply",
                         "next_after",
                         "or",
                         "polygamma",
                         "power",
                         "remainder",
                         "select",
                         "shift_left",
                         "shift_right_arithmetic",
                         "shift_right_logical",
                         "subtract",
                         "xor",
                         "zeta"}) {
    const Rule *plain = table.find(("stablehlo." + name).str());
    Rule rule = plain ? *plain : *table.find(("chlo." + name).str());
    rule.lower = [plain = rule](const SourceOp &op) { return broadcastThenLower(op, plain); };
    rule.name = ("chlo.broadcast_" + name).str();
    table.add(rule);
  }
}

} // namespace tegula::stablehlo
