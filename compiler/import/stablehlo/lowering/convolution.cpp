// Convolution: a contraction of the kernel with the windows of a padded input.
//
// The loops follow the result's own layout, and the sums run in the kernel's. Groups split one
// dimension of each tensor in two, which adds a loop that all three follow.
#include "compiler/import/stablehlo/lowering/contractions.h"
#include "compiler/import/stablehlo/lowering/rules.h"
#include "compiler/import/stablehlo/lowering/windows.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// Which dimension of a tensor is which. A kernel's `batch` is its output features.
struct Layout {
  int64_t batch;
  int64_t feature;
  Dimensions spatial;
};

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

/// Splits a dimension into the groups and what each one has.
void splitIntoGroups(GraphBuilder &builder, Read &read, int64_t dimension, int64_t groups,
                     AffineExpr group) {
  Shape shape = read.tensor.shape;
  shape[dimension] = shape[dimension] / groups;
  shape.insert(shape.begin() + dimension, groups);
  read.tensor = reshape(builder, read.tensor, shape);
  read.position.insert(read.position.begin() + dimension, group);
}

class Convolution {
public:
  Convolution(const SourceOp &op, const Indices &padding)
      : op_(op), builder_(op.builder),
        input_(readLayout(op, "input_batch_dimension", "input_feature_dimension",
                          "input_spatial_dimensions")),
        kernel_(readLayout(op, "kernel_output_feature_dimension", "kernel_input_feature_dimension",
                           "kernel_spatial_dimensions")),
        output_(readLayout(op, "output_batch_dimension", "output_feature_dimension",
                           "output_spatial_dimensions")),
        featureGroups_(op.attributes.integer("feature_group_count", 1)),
        batchGroups_(op.attributes.integer("batch_group_count", 1)),
        groups_(std::max(featureGroups_, batchGroups_)) {
    if (!op.require(std::min(featureGroups_, batchGroups_) == 1,
                    "group counts must be positive, and one of them must be 1"))
      return;
    int64_t count = std::ssize(input_.spatial);
    windows_ = makeWindows(builder_, pick(op.operands[1].shape, kernel_.spatial),
                           op.attributes.indices("window_strides", count, 1),
                           op.attributes.indices("rhs_dilation", count, 1), padding,
                           op.attributes.indices("lhs_dilation", count, 1));
    checkGroups();
  }

  Tensor lower() {
    Shape shape = resultShape();
    Shape loops = shape;
    if (groups_ > 1) {
      loops[output_.feature] = loops[output_.feature] / groups_;
      loops.insert(loops.begin() + output_.feature, groups_);
    }
    Dimensions kept = dimensionsBelow(std::ssize(loops));
    llvm::append_range(
        loops, pick(op_.operands[1].shape, dimensionsBelow(op_.operands[1].rank(), kernel_.batch)));

    Tensor sums =
        contract(builder_, loops, {readInput(), readKernel()}, kept, op_.resultElements[0]);
    return reshape(builder_, sums, shape);
  }

private:
  void checkGroups() {
    const Shape &input = op_.operands[0].shape;
    const Shape &kernel = op_.operands[1].shape;
    builder_.unify(input[input_.feature], kernel[kernel_.feature] * featureGroups_,
                   "the input's features and those that the kernel takes");
    builder_.check(builder_.equal(input[input_.batch] % batchGroups_, 0),
                   "a batch of {0} cannot be split into {1} groups",
                   {input[input_.batch], batchGroups_});
    builder_.check(builder_.equal(kernel[kernel_.batch] % groups_, 0),
                   "{0} output features cannot be split into {1} groups",
                   {kernel[kernel_.batch], groups_});
  }

  Shape resultShape() const {
    const Shape &input = op_.operands[0].shape;
    Shape shape(input.size());
    shape[output_.batch] = input[input_.batch] / batchGroups_;
    shape[output_.feature] = op_.operands[1].shape[kernel_.batch];
    for (auto [to, from, window] : llvm::zip(output_.spatial, input_.spatial, windows_))
      shape[to] = window.places(input[from]);
    return shape;
  }

  /// The loop over the groups comes just before the one over the output features.
  AffineExpr groupLoop() const { return builder_.getAffineDimExpr(output_.feature); }

  AffineExpr outputLoop(int64_t dimension) const {
    bool isAfterGroups = groups_ > 1 && dimension >= output_.feature;
    return builder_.getAffineDimExpr(isAfterGroups ? dimension + 1 : dimension);
  }

  AffineExpr kernelLoop(int64_t dimension) const {
    if (dimension == kernel_.batch)
      return outputLoop(output_.feature);
    int64_t first = op_.operands[0].rank() + (groups_ > 1 ? 1 : 0);
    return builder_.getAffineDimExpr(first +
                                     (dimension > kernel_.batch ? dimension - 1 : dimension));
  }

  Read readInput() const {
    const Tensor &input = op_.operands[0];
    SmallVector<Padding> paddings(input.rank());
    SmallVector<AffineExpr> position(input.rank());
    position[input_.batch] = outputLoop(output_.batch);
    position[input_.feature] = kernelLoop(kernel_.feature);
    for (auto [number, window] : llvm::enumerate(windows_)) {
      paddings[input_.spatial[number]] = window.padding;
      position[input_.spatial[number]] =
          outputLoop(output_.spatial[number]) * window.stride.constant() +
          kernelLoop(kernel_.spatial[number]) * window.dilation.constant();
    }

    Read read{pad(builder_, input, paddings, [&] { return builder_.constant(input.element, 0); }),
              position};
    if (groups_ > 1)
      splitIntoGroups(builder_, read, batchGroups_ > 1 ? input_.batch : input_.feature, groups_,
                      groupLoop());
    return read;
  }

  Read readKernel() const {
    Indices flags = op_.attributes.indices("window_reversal", std::ssize(windows_), 0);
    Dimensions reversed;
    for (auto [flag, dimension] : llvm::zip(flags, kernel_.spatial))
      if (!flag.is(0))
        reversed.push_back(dimension);

    Read read{reverse(builder_, op_.operands[1], reversed), {}};
    for (int64_t dimension : dimensionsBelow(read.tensor.rank()))
      read.position.push_back(kernelLoop(dimension));
    if (groups_ > 1)
      splitIntoGroups(builder_, read, kernel_.batch, groups_, groupLoop());
    return read;
  }

  const SourceOp &op_;
  GraphBuilder &builder_;
  Layout input_;
  Layout kernel_;
  Layout output_;
  int64_t featureGroups_;
  int64_t batchGroups_;
  int64_t groups_;
  Windows windows_;
};

/// The dynamic op has its padding as a third operand.
Tensors lowerConvolution(const SourceOp &op) {
  int64_t count = 2 * std::max<int64_t>(op.operands[0].rank() - 2, 0);
  Convolution convolution(op, op.operands.size() == 3 ? op.integersIn(2, count)
                                                      : op.attributes.indices("padding", count, 0));
  if (op.builder.hasFailed())
    return {};
  return {convolution.lower()};
}

} // namespace

void addConvolutionRules(RuleTable &table) {
  table.add({
      {"stablehlo.convolution", lowerConvolution, 2},
      {"stablehlo.dynamic_conv", lowerConvolution, 3},
  });
}

} // namespace tegula::stablehlo
