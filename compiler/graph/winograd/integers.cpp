// Winograd's method for convolutions of bytes, on CPUs that multiply them only in 16 bits.
//
// With patches of 4x4 for 2x2 outputs, the transforms need only additions once the filter's is
// doubled each way. The transformed pixels and weights then fit in 16 bits, and each output comes
// out as four times itself. So this is exact, and needs no guard. It takes 16 multiplications
// for 36.
//
// The transformed weights are plain arithmetic on the bytes, so those are what the module stores,
// and a product transforms each strip as it packs it (weights/encoding.h).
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
constexpr std::array<std::array<int16_t, kFilter>, kSide> kFilterRows = {
    {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}};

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

/// [4, 4, input features, output features]
Value transformFilters(Transformer &transformer, const Convolution &convolution, bool isUnsigned) {
  ImplicitLocOpBuilder &builder = transformer.builder();
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (int64_t tap = 0; tap < kFilter * kFilter; ++tap) {
    SmallVector<int16_t> factors;
    for (int64_t place = 0; place < kSide * kSide; ++place)
      factors.push_back(static_cast<int16_t>(kFilterRows[place / kSide][tap / kFilter] *
                                             kFilterRows[place % kSide][tap % kFilter]));
    auto type = RankedTensorType::get({kSide, kSide}, builder.getI16Type());
    inputs.append({convolution.contraction.columns.operand->get(),
                   arith::ConstantOp::create(builder, DenseIntElementsAttr::get(type, factors))});
    std::array<AffineExpr, 2> position{builder.getAffineConstantExpr(tap / kFilter),
                                       builder.getAffineConstantExpr(tap % kFilter)};
    maps.append({convolution.filterMap(4, position, transformer.dim(2), transformer.dim(3)),
                 transformer.map(4, {transformer.dim(0), transformer.dim(1)})});
  }

  auto body = [&](ValueRange x) {
    formula::Builder formulas(builder.getLoc(), builder);
    auto termOf = [&](int64_t tap) {
      return widen(formulas, x[2 * tap], isUnsigned, 16) * Term(formulas, x[2 * tap + 1]);
    };
    Term sum = termOf(0);
    for (int64_t tap = 1; tap < kFilter * kFilter; ++tap)
      sum = sum + termOf(tap);
    return sum.value();
  };
  return makeElementwise(builder,
                         {kSide, kSide, convolution.inputFeatures, convolution.outputFeatures},
                         builder.getI16Type(), inputs, maps, body)
      .getResult(0);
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
  Value patches =
      transformer.transformPatches(rowsOf(kPatchRows), builder.getI16Type(), [&](Value pixel) {
        formula::Builder formulas(builder.getLoc(), builder);
        return widen(formulas, pixel, *arePixelsUnsigned, 16).value();
      });
  Value filters = transformFilters(transformer, *convolution, *areWeightsUnsigned);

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
