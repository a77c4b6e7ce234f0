// Winograd's minimal filtering, F(4x4, 3x3): a 3x3 convolution in a quarter of the multiplications.
//
// The image is cut into overlapping 6x6 patches. In a basis where convolution is elementwise, a
// patch times a filter is 36 products and gives 4x4 outputs, which would take 144:
//
//     output = A' [ (G filter G') * (B' patch B) ] A
//
// Summed over the input features, those products are 36 matmuls. The filters are transformed at
// compile time, and the other two transforms are additions and a few small multiples.
//
// The price is that each output has a share of the rounding error of its whole patch. Where that
// would show, the patch is convolved directly (fallback.h).
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/winograd/fallback.h"
#include "compiler/ir/analysis/placement.h"

#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

#include <array>

using namespace mlir;

namespace tegula {
namespace {

using namespace winograd;

// From the interpolation points 0, 1, -1, 2, -2 and infinity.
using Row = std::array<float, kPatch>;
constexpr std::array<Row, kPatch> kPatchTransform = {{{4, 0, -5, 0, 1, 0},
                                                      {0, -4, -4, 1, 1, 0},
                                                      {0, 4, -4, -1, 1, 0},
                                                      {0, -2, -1, 2, 1, 0},
                                                      {0, 2, -1, -2, 1, 0},
                                                      {0, 4, 0, -5, 0, 1}}};
constexpr std::array<Row, kOutput> kOutputTransform = {
    {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}};
constexpr std::array<double, kPatch * kFilter> kFilterTransform = {
    1.0 / 4,  0,        0,       -1.0 / 6, -1.0 / 6,  -1.0 / 6, -1.0 / 6, 1.0 / 6, -1.0 / 6,
    1.0 / 24, 1.0 / 12, 1.0 / 6, 1.0 / 24, -1.0 / 12, 1.0 / 6,  0,        0,       1};

class Rewriter {
public:
  explicit Rewriter(const Convolution &convolution)
      : convolution_(convolution), generic_(convolution.generic),
        builder_(generic_.getLoc(), generic_), f32_(builder_.getF32Type()) {}

  Value rewrite() {
    Fallback fallback = makeFallback(builder_, convolution_);
    Value patches = transformPatches();
    Value products = multiply(patches, transformFilters());
    return crop(transformOutputs(products, fallback));
  }

private:
  Value index(int64_t number) { return arith::ConstantIndexOp::create(builder_, number); }
  Value loop(int64_t number) { return linalg::IndexOp::create(builder_, number); }
  AffineExpr dim(unsigned number) { return builder_.getAffineDimExpr(number); }
  AffineMap map(unsigned loops, ArrayRef<AffineExpr> results) {
    return AffineMap::get(loops, 0, results, builder_.getContext());
  }

  /// The sum of `values` with `weights`, one of which is 1.
  Value combine(const Row &weights, function_ref<Value(int64_t)> values) {
    int64_t first = llvm::find(weights, 1.0F) - weights.begin();
    Value sum = values(first);
    for (int64_t number = 0; number < kPatch; ++number) {
      float weight = weights[number];
      if (number == first || weight == 0)
        continue;
      Value value = values(number);
      if (weight == 1)
        sum = arith::AddFOp::create(builder_, sum, value);
      else if (weight == -1)
        sum = arith::SubFOp::create(builder_, sum, value);
      else
        sum = math::FmaOp::create(
            builder_, value, arith::ConstantOp::create(builder_, builder_.getF32FloatAttr(weight)),
            sum);
    }
    return sum;
  }

  /// The case that `selector` names, of those from `first` to `count`.
  Value choose(Value selector, int64_t first, int64_t count, function_ref<Value(int64_t)> cases) {
    if (first + 1 == count)
      return cases(first);
    Value isFirst =
        arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq, selector, index(first));
    return scf::IfOp::create(
               builder_, isFirst,
               [&](OpBuilder &, Location) { scf::YieldOp::create(builder_, cases(first)); },
               [&](OpBuilder &, Location) {
                 scf::YieldOp::create(builder_, choose(selector, first + 1, count, cases));
               })
        .getResult(0);
  }

  /// One element of T square T'. Its two loops are unrolled, which resolves the choices and lets
  /// all elements of a patch share their loads and their partial sums.
  Value transform(ArrayRef<Row> matrix, ValueRange square, Value down, Value across) {
    return choose(down, 0, std::ssize(matrix), [&](int64_t row) {
      return choose(across, 0, std::ssize(matrix), [&](int64_t column) {
        return combine(matrix[column], [&](int64_t x) {
          return combine(matrix[row], [&](int64_t y) { return square[y * kPatch + x]; });
        });
      });
    });
  }

  /// [images, patches down, patches across, 6, 6, input features]
  Value transformPatches() {
    auto [down, across] = convolution_.patches;
    auto body = [&](ValueRange) {
      SmallVector<Value> patch;
      for (int64_t number = 0; number < kPatch * kPatch; ++number)
        patch.push_back(
            convolution_.readPatch(builder_, index(number / kPatch), index(number % kPatch)));
      Value row = loop(3);
      return transform(kPatchTransform, patch, row, loop(4));
    };
    linalg::GenericOp patches = makeElementwise(
        builder_, {convolution_.images, down, across, kPatch, kPatch, convolution_.inputFeatures},
        f32_, {}, {}, body);
    patches->setAttr(kUnrolledAttr, builder_.getDenseI64ArrayAttr({3, 4}));
    patches->setAttr(kPatchesAttr, builder_.getUnitAttr());
    return patches.getResult(0);
  }

  /// [6, 6, input features, output features], summed in f64.
  Value transformFilters() {
    OpOperand *filter = convolution_.contraction.columns.operand;
    AffineMap filterMap = convolution_.filterMap(6, {dim(4), dim(5)}, dim(2), dim(3));

    Type f64 = builder_.getF64Type();
    Value matrix = arith::ConstantOp::create(
        builder_, DenseElementsAttr::get(RankedTensorType::get({kPatch, kFilter}, f64),
                                         ArrayRef(kFilterTransform)));
    SmallVector<int64_t> shape{kPatch, kPatch, convolution_.inputFeatures,
                               convolution_.outputFeatures};
    Value sums = makeSum(builder_, shape, f64, {filter->get(), matrix, matrix},
                         {filterMap, map(6, {dim(0), dim(4)}), map(6, {dim(1), dim(5)})},
                         [&](ValueRange factors) {
                           Value weight = arith::MulFOp::create(builder_, factors[1], factors[2]);
                           return arith::MulFOp::create(
                               builder_, weight, arith::ExtFOp::create(builder_, f64, factors[0]));
                         });
    return makeElementwise(
               builder_, shape, f32_, sums, {builder_.getMultiDimIdentityMap(4)},
               [&](ValueRange sum) { return arith::TruncFOp::create(builder_, f32_, sum[0]); })
        .getResult(0);
  }

  /// [images, patches down, patches across, 6, 6, output features]
  Value multiply(Value patches, Value filters) {
    SmallVector<int64_t> shape(cast<ShapedType>(patches.getType()).getShape());
    shape.back() = convolution_.outputFeatures;
    return makeSum(builder_, shape, f32_, {patches, filters},
                   {map(7, {dim(0), dim(1), dim(2), dim(3), dim(4), dim(6)}),
                    map(7, {dim(3), dim(4), dim(6), dim(5)})},
                   [&](ValueRange factors) {
                     return arith::MulFOp::create(builder_, factors[0], factors[1]);
                   });
  }

  /// [images, patches down, 4, patches across, 4, output features]
  Value transformOutputs(Value products, const Fallback &fallback) {
    SmallVector<AffineMap> maps;
    for (int64_t number = 0; number < kPatch * kPatch; ++number)
      maps.push_back(
          map(6, {dim(0), dim(1), dim(3), builder_.getAffineConstantExpr(number / kPatch),
                  builder_.getAffineConstantExpr(number % kPatch), dim(5)}));
    SmallVector<Value> inputs(maps.size(), products);
    inputs.push_back(fallback.isNeeded);
    maps.push_back(map(6, {dim(0), dim(1), dim(3)}));

    auto body = [&](ValueRange elements) {
      Value row = loop(2);
      Value output = transform(kOutputTransform, elements, row, loop(4));
      SmallVector<Value> position{loop(0), loop(1), loop(3), loop(2), loop(4), loop(5)};
      auto takeDirect = [&](OpBuilder &, Location) {
        Value direct = tensor::ExtractOp::create(builder_, fallback.outputs, position);
        scf::YieldOp::create(builder_, direct);
      };
      auto keep = [&](OpBuilder &, Location) { scf::YieldOp::create(builder_, output); };
      return scf::IfOp::create(builder_, elements[kPatch * kPatch], takeDirect, keep).getResult(0);
    };
    auto [down, across] = convolution_.patches;
    linalg::GenericOp outputs = makeElementwise(
        builder_,
        {convolution_.images, down, kOutput, across, kOutput, convolution_.outputFeatures}, f32_,
        inputs, maps, body);
    outputs->setAttr(kUnrolledAttr, builder_.getDenseI64ArrayAttr({2, 4}));
    return outputs.getResult(0);
  }

  Value crop(Value outputs) {
    auto type = cast<RankedTensorType>(generic_.getResult(0).getType());
    SmallVector<int64_t> whole{convolution_.images, convolution_.patches[0] * kOutput,
                               convolution_.patches[1] * kOutput, convolution_.outputFeatures};
    outputs = reshape(builder_, outputs, whole);

    SmallVector<int64_t> kept{convolution_.images, convolution_.size[0], convolution_.size[1],
                              convolution_.outputFeatures};
    outputs = tensor::ExtractSliceOp::create(builder_, type.clone(kept), outputs, ValueRange(),
                                             ValueRange(), ValueRange(), SmallVector<int64_t>(4, 0),
                                             kept, SmallVector<int64_t>(4, 1));
    return reshape(builder_, outputs, type.getShape());
  }

  const Convolution &convolution_;
  linalg::GenericOp generic_;
  ImplicitLocOpBuilder builder_;
  Type f32_;
};

} // namespace

LogicalResult useWinograd(ModuleOp module) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  module.walk([&](linalg::GenericOp generic) {
    std::optional<Convolution> convolution = matchConvolution(generic);
    if (!convolution || !constants.contains(convolution->contraction.columns.operand->get()) ||
        constants.contains(generic.getResult(0)) || !convolution->isWorthIt())
      return;
    generic.getResult(0).replaceAllUsesWith(Rewriter(*convolution).rewrite());
    generic.erase();
  });
  return success();
}

} // namespace tegula
