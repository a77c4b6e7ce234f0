// Batch normalization and its gradient, as the arithmetic that defines them.
#include "compiler/import/builder/conversion.h"
#include "compiler/import/stablehlo/lowering/rules.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using Formula = function_ref<Scalar(ArrayRef<Scalar>)>;

/// Formulas over tensors that have either the operand's shape or one element for each feature.
/// They are computed in at least f32.
class Features {
public:
  Features(const SourceOp &op, size_t vectors)
      : builder_(op.builder), shape_(op.operands[0].shape), element_(op.operands[0].element),
        dimension_(op.attributes.dimension("feature_index", op.operands[0].rank())),
        epsilon_(op.attributes.number("epsilon")) {
    if (!op.requireKind(op.operands[0], kFloat, "the operand"))
      return;
    for (auto [number, operand] : llvm::enumerate(op.operands)) {
      bool isVector = number >= 1 && number <= vectors;
      op.requireKind(operand, kFloat, "an operand");
      builder_.unify(operand.shape, isVector ? Shape{shape_[dimension_]} : shape_,
                     "operand " + Twine(number) + " and the features");
    }
  }

  Tensor each(ArrayRef<Tensor> inputs, Formula formula) const {
    return map(builder_, shape_, reads(inputs),
               [&](ArrayRef<Scalar> read) { return convert(formula(widened(read)), element_); });
  }

  /// Sums over everything but the features.
  Tensor sum(ArrayRef<Tensor> inputs, Formula formula) const {
    Tensor zeros = filled(builder_, shape_[dimension_], widenedType(element_), 0);
    return reduce(builder_, shape_, reads(inputs), zeros, dimension_,
                  [&](ArrayRef<Scalar> running, ArrayRef<Scalar> read) {
                    return Scalars{running[0] + formula(widened(read))};
                  })[0];
  }

  Tensor toMean(const Tensor &sums) const {
    Size count = product(pick(shape_, dimensionsBelow(std::ssize(shape_), dimension_)));
    return map(builder_, sums,
               [&](Scalar sum) { return sum / convert(builder_.scalar(count), sum.type); });
  }

  Tensor inverseDeviation(const Tensor &variances) const {
    return map(builder_, variances, [&](Scalar variance) {
      Scalar padded = convert(variance, widenedType(element_));
      padded = padded + padded.constant(epsilon_);
      return padded.with(math::RsqrtOp::create(builder_, padded.value));
    });
  }

private:
  SmallVector<Read> reads(ArrayRef<Tensor> inputs) const {
    return llvm::map_to_vector(inputs, [&](const Tensor &input) {
      return input.rank() == 1 ? readAlong(input, dimension_) : readInOrder(input);
    });
  }

  Scalars widened(ArrayRef<Scalar> read) const {
    return llvm::map_to_vector<4>(
        read, [&](Scalar number) { return convert(number, widenedType(element_)); });
  }

  GraphBuilder &builder_;
  Shape shape_;
  Type element_;
  int64_t dimension_;
  double epsilon_;
};

Tensor normalize(const SourceOp &op, const Features &features, const Tensor &means,
                 const Tensor &variances) {
  return features.each(
      {op.operands[0], means, features.inverseDeviation(variances), op.operands[1], op.operands[2]},
      [](ArrayRef<Scalar> read) { return (read[0] - read[1]) * read[2] * read[3] + read[4]; });
}

/// The operands are the input, the scales, the offsets, the means and the variances.
Tensors lowerInference(const SourceOp &op) {
  Features features(op, 4);
  if (op.builder.hasFailed())
    return {};
  return {normalize(op, features, op.operands[3], op.operands[4])};
}

Tensors lowerTraining(const SourceOp &op) {
  Features features(op, 2);
  if (op.builder.hasFailed())
    return {};

  const Tensor &input = op.operands[0];
  Tensor means =
      features.toMean(features.sum(input, [](ArrayRef<Scalar> read) { return read[0]; }));
  Tensor variances = features.toMean(features.sum({input, means}, [](ArrayRef<Scalar> read) {
    Scalar centered = read[0] - read[1];
    return centered * centered;
  }));
  return {normalize(op, features, means, variances),
          convert(op.builder, means, op.resultElements[1]),
          convert(op.builder, variances, op.resultElements[2])};
}

/// The operands are the input, the scales, the means, the variances and the output's gradient.
Tensors lowerGradient(const SourceOp &op) {
  Features features(op, 3);
  if (op.builder.hasFailed())
    return {};

  const Tensor &input = op.operands[0];
  const Tensor &means = op.operands[2];
  const Tensor &ofOutput = op.operands[4];
  Tensor inverse = features.inverseDeviation(op.operands[3]);
  auto normalized = [](ArrayRef<Scalar> read) { return (read[0] - read[1]) * read[2]; };

  Tensor ofOffsets = features.sum(ofOutput, [](ArrayRef<Scalar> read) { return read[0]; });
  Tensor ofScales = features.sum({input, means, inverse, ofOutput},
                                 [&](ArrayRef<Scalar> read) { return normalized(read) * read[3]; });
  Tensor ofInput =
      features.each({input, means, inverse, ofOutput, features.toMean(ofOffsets),
                     features.toMean(ofScales), op.operands[1]},
                    [&](ArrayRef<Scalar> read) {
                      Scalar centered = read[3] - read[4];
                      return (centered - normalized(read) * read[5]) * read[2] * read[6];
                    });
  return {ofInput, convert(op.builder, ofScales, op.resultElements[1]),
          convert(op.builder, ofOffsets, op.resultElements[2])};
}

} // namespace

void addBatchNormRules(RuleTable &table) {
  using enum Quantized;
  table.add({
      {"stablehlo.batch_norm_inference", lowerInference, 5},
      {"stablehlo.batch_norm_training", lowerTraining, 3, Computes, 3},
      {"stablehlo.batch_norm_grad", lowerGradient, 5, Computes, 3},
  });
}

} // namespace tegula::stablehlo
