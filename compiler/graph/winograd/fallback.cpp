#include "compiler/graph/winograd/fallback.h"

#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/simplify/sweep.h"
#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/dialect/formula.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

#include <bit>

using namespace mlir;

namespace tegula {
namespace winograd {
namespace {

using formula::Term;

/// On the generic of the direct sums. Its last input says which patches need them.
constexpr StringLiteral kFallbackAttr = "tg.fallback";

// A *magnitude* is the bits of a float without its sign. As integers these are ordered as the
// floats are, with NaN last, and a difference between two is the logarithm of their ratio.
constexpr int32_t magnitudeOf(float number) {
  return std::bit_cast<int32_t>(number);
}

/// An output is off by about 1e-6 of its patch's largest pixel.
constexpr int32_t kWidestRange = magnitudeOf(32) - magnitudeOf(1);
/// With weights that count as no less than the first, these keep pixels below 2^100 and their
/// products below 2^60. The transforms multiply by less than 2^16.
constexpr float kLeastWeight = 0x1p-40F;
constexpr int32_t kLargestProduct = magnitudeOf(0x1p60F);

class FallbackBuilder {
public:
  FallbackBuilder(ImplicitLocOpBuilder &builder, const Convolution &convolution)
      : builder_(builder.getLoc(), builder), convolution_(convolution),
        image_(convolution.contraction.rows.operand->get()),
        filters_(convolution.contraction.columns.operand->get()),
        patches_{convolution.images, convolution.patches[0], convolution.patches[1]} {}

  Fallback run() {
    Value isNeeded = judgePatches(measureWindows(measurePixels(measureWeights())));
    return {isNeeded, convolveDirectly(isNeeded)};
  }

private:
  AffineExpr dim(unsigned number) { return builder_.getAffineDimExpr(number); }
  AffineMap map(unsigned loops, ArrayRef<AffineExpr> results) {
    return AffineMap::get(loops, 0, results, builder_.getContext());
  }
  Term term(Value value) { return {builder_, value}; }
  static Term larger(Term left, Term right) { return left.apply<arith::MaxSIOp>(right); }

  /// [input features]: the magnitude of each one's largest weight. Features may be in any units.
  Value measureWeights() {
    auto step = [&](ValueRange x) {
      Term weight = toBits(abs(term(x[0])));
      weight = larger(weight, constantLike(weight, magnitudeOf(kLeastWeight)));
      return larger(term(x[1]), weight).value();
    };
    return makeReduction(builder_, convolution_.inputFeatures, builder_.getI32Type(), filters_,
                         {convolution_.filterMap(4, {dim(1), dim(2)}, dim(0), dim(3))}, step)
        .getResult(0);
  }

  /// [images, height, width]: the magnitude of the largest product that a pixel could be part of.
  Value measurePixels(Value weights) {
    AffineMap ofImage = convolution_.imageMap(4, dim(0), {dim(1), dim(2)}, dim(3));
    SmallVector<int64_t> shape{convolution_.images};
    for (unsigned loop : {1, 2})
      shape.push_back(
          cast<ShapedType>(image_.getType()).getDimSize(*ofImage.getResultPosition(dim(loop))));

    auto step = [&](ValueRange x) {
      return larger(term(x[2]), toBits(abs(term(x[0]) * fromBits(term(x[1]))))).value();
    };
    return makeReduction(builder_, shape, builder_.getI32Type(), {image_, weights},
                         {ofImage, map(4, {dim(3)})}, step)
        .getResult(0);
  }

  /// Gives the last two loops of a generic their size.
  Value squareOf(int64_t side) {
    return tensor::EmptyOp::create(builder_, ArrayRef{side, side}, builder_.getI32Type());
  }

  /// [images, height, width] of the result: the largest magnitude that each output reads.
  Value measureWindows(Value pixels) {
    SmallVector<int64_t> shape{convolution_.images, convolution_.size[0], convolution_.size[1]};
    SmallVector<AffineMap> maps{map(5, {dim(0), dim(1) + dim(3), dim(2) + dim(4)}),
                                map(5, {dim(3), dim(4)})};
    auto step = [&](ValueRange x) { return larger(term(x[2]), term(x[0])).value(); };
    return makeReduction(builder_, shape, builder_.getI32Type(), {pixels, squareOf(kFilter)}, maps,
                         step)
        .getResult(0);
  }

  /// For each patch, the largest of what `measure` makes of its windows.
  Value largestInPatches(Value windows, function_ref<Term(Term)> measure) {
    auto step = [&](ValueRange x) {
      SmallVector<Value> position{linalg::IndexOp::create(builder_, 0)};
      for (unsigned axis : {0, 1})
        position.push_back(convolution_.indexInPatch(
            builder_, axis, linalg::IndexOp::create(builder_, 3 + axis), convolution_.size[axis]));
      Term window = term(tensor::ExtractOp::create(builder_, windows, position));
      return larger(term(x[1]), measure(window)).value();
    };
    return makeReduction(builder_, patches_, builder_.getI32Type(), squareOf(kOutput),
                         {map(5, {dim(3), dim(4)})}, step)
        .getResult(0);
  }

  Value judgePatches(Value windows) {
    auto turnOver = [](Term magnitude) { return INT32_MAX - magnitude; };
    Value largest = largestInPatches(windows, [](Term window) { return window; });
    Value smallest = largestInPatches(windows, turnOver);

    auto body = [&](ValueRange x) {
      Term range = term(x[0]) - turnOver(term(x[1]));
      return ((range > kWidestRange) | (term(x[0]) > kLargestProduct)).value();
    };
    AffineMap same = builder_.getMultiDimIdentityMap(patches_.size());
    return makeElementwise(builder_, patches_, builder_.getI1Type(), {largest, smallest},
                           {same, same}, body)
        .getResult(0);
  }

  /// From a copy of the patches, since a window over the image could not be cut into bands.
  Value convolveDirectly(Value isNeeded) {
    Type f32 = builder_.getF32Type();
    SmallVector<int64_t> shape = patches_;
    shape.append({kPatch, kPatch, convolution_.inputFeatures});
    auto copy = [&](ValueRange) {
      Value y = linalg::IndexOp::create(builder_, 3);
      return convolution_.readPatch(builder_, y, linalg::IndexOp::create(builder_, 4));
    };
    linalg::GenericOp copies = makeElementwise(builder_, shape, f32, {}, {}, copy);
    // Fusion then takes its reads for windows, and makes no padded copy of the whole image.
    copies->setAttr(kUnrolledAttr, builder_.getDenseI64ArrayAttr({4}));

    shape = patches_;
    shape.append({kOutput, kOutput, convolution_.outputFeatures});
    SmallVector<AffineMap> maps{
        map(9, {dim(0), dim(1), dim(2), dim(3) + dim(6), dim(4) + dim(7), dim(8)}),
        convolution_.filterMap(9, {dim(6), dim(7)}, dim(8), dim(5)),
        map(9, {dim(0), dim(1), dim(2)})};
    Value sums = makeSum(builder_, shape, f32, {copies.getResult(0), filters_, isNeeded}, maps,
                         [&](ValueRange x) { return (term(x[0]) * term(x[1])).value(); });
    sums.getDefiningOp()->setAttr(kFallbackAttr, builder_.getUnitAttr());
    return sums;
  }

  formula::Builder builder_;
  const Convolution &convolution_;
  Value image_;
  Value filters_;
  SmallVector<int64_t> patches_;
};

/// A host scalar.
Value holdsAnywhere(ImplicitLocOpBuilder &builder, Value flags) {
  AffineMap all = builder.getMultiDimIdentityMap(cast<ShapedType>(flags.getType()).getRank());
  auto step = [&](ValueRange x) { return arith::OrIOp::create(builder, x[1], x[0]); };
  Value any = makeReduction(builder, {}, builder.getI1Type(), flags, {all}, step).getResult(0);
  return tensor::ExtractOp::create(builder, any, ValueRange());
}

void putUnderBranch(linalg::GenericOp sums) {
  ImplicitLocOpBuilder builder(sums.getLoc(), sums);
  Value result = sums.getResult(0);
  auto branch =
      scf::IfOp::create(builder, result.getType(), holdsAnywhere(builder, sums.getInputs().back()),
                        /*addThenBlock=*/true, /*addElseBlock=*/true);
  result.replaceAllUsesWith(branch.getResult(0));

  builder.setInsertionPointToEnd(branch.elseBlock());
  Value undefined = tensor::EmptyOp::create(builder, result.getType(), ValueRange());
  scf::YieldOp::create(builder, undefined);

  builder.setInsertionPointToEnd(branch.thenBlock());
  sums->moveBefore(scf::YieldOp::create(builder, result));
  Operation *copies = sums.getInputs().front().getDefiningOp();
  if (copies && copies->hasOneUse() && copies->getBlock() == branch->getBlock())
    copies->moveBefore(sums);
  copyViewsInto(*branch.thenBlock());
}

} // namespace

Fallback makeFallback(ImplicitLocOpBuilder &builder, const Convolution &convolution) {
  return FallbackBuilder(builder, convolution).run();
}

} // namespace winograd

LogicalResult skipFallbacks(ModuleOp module) {
  SmallVector<linalg::GenericOp> marked;
  module.walk([&](linalg::GenericOp generic) {
    if (generic->removeAttr(winograd::kFallbackAttr))
      marked.push_back(generic);
  });
  llvm::for_each(marked, winograd::putUnderBranch);
  if (!marked.empty())
    removeDeadCode(module);
  return success();
}

} // namespace tegula
