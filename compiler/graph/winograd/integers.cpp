// Winograd's method for convolutions of bytes, on CPUs that multiply them only in 16 bits.
//
// With patches of 4x4 for 2x2 outputs, the transforms need only additions once the filter's is
// doubled each way. The transformed pixels and weights then fit in 16 bits, and each output comes
// out as four times itself. So this is exact, and needs no guard. It takes 16 multiplications
// for 36.
#include "compiler/graph/generics.h"
#include "compiler/graph/quantized/factors.h"
#include "compiler/graph/winograd/transforms.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::winograd {
namespace {

using quantized::Term;

constexpr int64_t kOutputs = 2;
constexpr int64_t kSide = 4;
constexpr std::array<std::array<float, kSide>, kSide> kPatchRows = {
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}};
constexpr std::array<std::array<float, kSide>, kOutputs> kOutputRows = {
    {{1, 1, 1, 0}, {0, 1, -1, -1}}};
constexpr std::array<double, kSide * kFilter> kFilterRows = {2, 0, 0, 1, 1, 1, 1, -1, 1, 0, 0, 2};

/// In multiply-adds. The constants are estimates, from profiles of ResNet-18.
bool isWorthIt(const Convolution &convolution) {
  constexpr double kPatchesForTransformingWeights = 40;
  constexpr double kTransformCost = 14;
  auto inputs = static_cast<double>(convolution.inputFeatures);
  auto filters = static_cast<double>(convolution.outputFeatures);
  auto patches = static_cast<double>(convolution.patchCount());
  auto pixels = static_cast<double>(convolution.images * convolution.size[0] * convolution.size[1]);
  double minimal = kSide * kSide *
                   ((patches + kPatchesForTransformingWeights) * inputs * filters +
                    patches * (inputs + filters) * kTransformCost);
  return minimal < 0.85 * pixels * kFilter * kFilter * inputs * filters;
}

/// Nothing unless the side is a tensor of bytes, as they are.
std::optional<bool> isUnsigned(const Contraction::Side &side) {
  Operation *extension = side.factor.getDefiningOp();
  if (!isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(extension) ||
      !extension->getOperand(0).getType().isInteger(8) ||
      !isa<BlockArgument>(extension->getOperand(0)))
    return std::nullopt;
  return isa<arith::ExtUIOp>(extension);
}

Term widen(formula::Builder &builder, Value number, bool isUnsigned, unsigned bits) {
  return quantized::widenByte(Term(builder, number), isUnsigned, builder.getIntegerType(bits));
}

} // namespace

Value rewriteIntegers(linalg::GenericOp generic) {
  std::optional<Convolution> convolution = matchConvolution(generic, kOutputs);
  if (!convolution || !tensorType(generic.getResult(0)).getElementType().isInteger(32))
    return nullptr;
  std::optional<bool> arePixelsUnsigned = isUnsigned(convolution->contraction.rows);
  std::optional<bool> areWeightsUnsigned = isUnsigned(convolution->contraction.columns);
  if (!arePixelsUnsigned || !areWeightsUnsigned || !isWorthIt(*convolution) ||
      convolution->inputFeatures >
          INT32_MAX / (4 * kFilter * kFilter * UINT8_MAX * (*areWeightsUnsigned ? UINT8_MAX : 128)))
    return nullptr;

  Transformer transformer(*convolution);
  ImplicitLocOpBuilder &builder = transformer.builder();
  auto rowsOf = [](const auto &matrix) { return llvm::to_vector_of<ArrayRef<float>>(matrix); };
  auto widening = [&](bool isUnsigned) {
    return [&builder, isUnsigned](Value byte) {
      formula::Builder formulas(builder.getLoc(), builder);
      return widen(formulas, byte, isUnsigned, 16).value();
    };
  };
  Type i16 = builder.getI16Type();
  Value patches =
      transformer.transformPatches(rowsOf(kPatchRows), i16, widening(*arePixelsUnsigned));
  Value filters =
      transformer.transformNarrowFilters(kFilterRows, i16, widening(*areWeightsUnsigned));

  SmallVector<int64_t> shape(tensorType(patches).getShape());
  shape.back() = convolution->outputFeatures;
  auto step = [&](ValueRange x) {
    formula::Builder formulas(builder.getLoc(), builder);
    Term pixel = widen(formulas, x[0], false, 32);
    return (pixel.with(x[2]) + pixel * widen(formulas, x[1], false, 32)).value();
  };
  Value products = makeReduction(builder, shape, builder.getI32Type(), {patches, filters},
                                 transformer.productMaps(), step)
                       .getResult(0);
  return transformer.transformOutputs(rowsOf(kOutputRows), products, {}, {},
                                      [&](Value fourfold, ValueRange) {
                                        formula::Builder formulas(builder.getLoc(), builder);
                                        return (Term(formulas, fourfold) >> 2).value();
                                      });
}

} // namespace tegula::winograd
