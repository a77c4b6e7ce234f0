// Reading a convolution's attributes.
#include "compiler/import/builder/convolution.h"

#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Layout readLayout(const SourceOp &op, StringRef batch, StringRef feature, StringRef spatial) {
  Attributes fields = op.attributes.fields("dimension_numbers");
  Layout layout{fields.integer(batch, 0), fields.integer(feature, 0), fields.integers(spatial)};
  Dimensions all = layout.spatial;
  all.append({layout.batch, layout.feature});
  requireDimensions(op.builder, all, std::ssize(all), "'dimension_numbers'");
  op.requireRank(op.operands[0], std::ssize(all), "operands");
  op.requireRank(op.operands[1], std::ssize(all), "operands");
  return layout;
}

/// The dynamic op has its padding as a third operand.
Tensors lowerConvolution(const SourceOp &op) {
  int64_t count = 2 * std::max<int64_t>(op.operands[0].rank() - 2, 0);
  Sizes padding = op.operands.size() == 3 ? op.integersIn(2, count)
                                          : op.attributes.indices("padding", count, 0);
  Convolution convolution{op.operands[0], op.operands[1],
                          readLayout(op, "input_batch_dimension", "input_feature_dimension",
                                     "input_spatial_dimensions"),
                          readLayout(op, "kernel_output_feature_dimension",
                                     "kernel_input_feature_dimension", "kernel_spatial_dimensions"),
                          readLayout(op, "output_batch_dimension", "output_feature_dimension",
                                     "output_spatial_dimensions")};
  convolution.featureGroups = op.attributes.integer("feature_group_count", 1);
  convolution.batchGroups = op.attributes.integer("batch_group_count", 1);
  if (!op.require(std::min(convolution.featureGroups, convolution.batchGroups) == 1,
                  "group counts must be positive, and one of them must be 1"))
    return {};

  const Dimensions &spatial = convolution.kernelLayout.spatial;
  int64_t rank = std::ssize(spatial);
  convolution.windows = makeWindows(op.builder, pick(op.operands[1].shape, spatial),
                                    op.attributes.indices("window_strides", rank, 1),
                                    op.attributes.indices("rhs_dilation", rank, 1), padding,
                                    op.attributes.indices("lhs_dilation", rank, 1));
  Dimensions reversed;
  for (auto [flag, dimension] :
       llvm::zip(op.attributes.indices("window_reversal", rank, 0), spatial))
    if (!flag.is(0))
      reversed.push_back(dimension);
  if (op.builder.hasFailed())
    return {};

  convolution.kernel = reverse(op.builder, convolution.kernel, reversed);
  return {convolve(op.builder, convolution, op.resultElements[0])};
}

} // namespace

void addConvolutionRules(RuleTable &table) {
  table.add({
      {"stablehlo.convolution", lowerConvolution, 2},
      {"stablehlo.dynamic_conv", lowerConvolution, 3},
  });
}

} // namespace tegula::stablehlo
