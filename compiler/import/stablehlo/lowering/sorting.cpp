// Sorting, and the top k elements of a row.
#include "compiler/import/builder/ordered.h"
#include "compiler/import/stablehlo/lowering/scalar_region.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Tensors sortByComputation(const SourceOp &op, ArrayRef<Tensor> tensors, int64_t dimension) {
  Region *comparator = op.computation();
  if (!requireDimensions(op.builder, dimension, tensors[0].rank(), "the sorted dimension"))
    return {};

  Shape shape = op.commonShape(tensors);
  if (op.builder.hasFailed())
    return {};
  Tensors alike;
  for (const Tensor &tensor : tensors)
    alike.push_back(reshape(op.builder, tensor, shape));
  return sort(op.builder, alike, dimension, [&](ArrayRef<Scalar> elements) {
    return applyRegion(op, *comparator, elements, op.builder.getI1Type())[0];
  });
}

Tensors lowerSort(const SourceOp &op) {
  int64_t dimension = op.attributes.integer("dimension", -1);
  return sortByComputation(op, op.operands,
                           dimension < 0 ? dimension + op.operands[0].rank() : dimension);
}

Tensors keepFirst(GraphBuilder &builder, Tensors sorted, int64_t dimension, Size count) {
  if (builder.hasFailed())
    return {};
  Size size = sorted[0].shape[dimension];
  builder.check(builder.lessOrEqual(0, count) & builder.lessOrEqual(count, size),
                "cannot take the top {0} of {1} elements", {count, size});
  for (Tensor &tensor : sorted)
    tensor = truncate(builder, tensor, dimension, count);
  return sorted;
}

Tensors topK(const SourceOp &op, Size count, bool takesLargest) {
  const Tensor &operand = op.operands[0];
  int64_t last = operand.rank() - 1;
  if (!op.require(last >= 0, "expected an operand of rank 1 or more") ||
      !op.requireKind(operand, Kinds(kBits | kFloat), "the operand"))
    return {};

  return topK(op.builder, operand, last, count, op.resultElements[1], [&](Scalar element) {
    Scalar key = element.is(kFloat) ? totalOrderKey(element) : element;
    return takesLargest ? key : ~key;
  });
}

Tensors lowerTopK(const SourceOp &op) {
  return topK(op, op.attributes.integer("k"), /*takesLargest=*/true);
}

Tensors lowerTopKCall(const SourceOp &op) {
  Attributes fields = op.attributes.fields("mhlo.attributes");
  return topK(op, fields.integer("k"), fields.flag("largest", true));
}

Tensors lowerDynamicTopK(const SourceOp &op) {
  return topK(op, op.integersIn(1, 1)[0], /*takesLargest=*/true);
}

/// The exact answer meets any target of recall. Results that are not aggregated are longer than k.
Tensors lowerApproximateTopK(const SourceOp &op) {
  size_t count = op.resultElements.size();
  Attributes config = op.attributes.fields(
      op.attributes.get("mhlo.backend_config") ? "mhlo.backend_config" : "backend_config");
  int64_t dimension = config.dimension("reduction_dim", op.operands[0].rank());
  if (!op.require(op.operands.size() >= 2 * count,
                  "expected an input and an initial value for each result"))
    return {};

  Size kept =
      op.operands.size() > 2 * count ? op.integersIn(2 * count, 1)[0] : config.integer("top_k");
  if (!config.flag("aggregate_to_topk", true)) {
    Shape declared = op.declaredShape();
    if (op.requireRank(op.operands[0], std::ssize(declared), "an operand"))
      kept = declared[dimension];
  }
  Tensors sorted = sortByComputation(op, ArrayRef(op.operands).take_front(count), dimension);
  return keepFirst(op.builder, sorted, dimension, kept);
}

} // namespace

void addSortingRules(RuleTable &table) {
  table.add({
      {"stablehlo.sort", lowerSort, atLeast(1), Computes, atLeast(1), 1},
      {"chlo.top_k", lowerTopK, 1, Computes, 2},
      {"@mhlo.topk", lowerTopKCall, 1, Computes, 2},
      {"@stablehlo.dynamic_top_k", lowerDynamicTopK, 2, Computes, 2},
      {"@ApproxTopK", lowerApproximateTopK, atLeast(2), Computes, atLeast(1)},
      {"@stablehlo.dynamic_approx_top_k", lowerApproximateTopK, atLeast(3), Computes, atLeast(1)},
  });
}

} // namespace tegula::stablehlo
