#include "compiler/graph/quantized/quantize_groups.h"

#include "compiler/graph/quantized/quantize.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/weights/grouped.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::quantized {
namespace {

/// A weight is its group's scale times a *level*, a whole number from -32 on. With 6 bits all up to
/// 31 are levels, and with 4 bits these. They leave the least squared error for normally
/// distributed weights, in groups whose extreme is at the first.
constexpr CodeTable kLevels = {-32, -25, -20, -16, -12, -9, -6, -3, 0, 3, 6, 9, 13, 17, 22, 28};
constexpr int64_t kLowestLevel = -32;
/// Where a group's extreme is tried.
constexpr std::array kReaches = {-32.0, -30.0, -34.0};

/// The level that is nearest to `x`, or its code.
Term nearestOf(Term x, int64_t bits, bool wantsCode) {
  if (bits != 4)
    return nearestWithin(x, kLowestLevel, -kLowestLevel - 1) - (wantsCode ? kLowestLevel : 0);
  auto valueOf = [&](int64_t code) { return wantsCode ? code : int64_t{kLevels[code]}; };
  Term value = constantLike(x, valueOf(0));
  for (int64_t code = 1; code < std::ssize(kLevels); ++code)
    value = select(x > (kLevels[code - 1] + kLevels[code]) / 2.0, valueOf(code), value);
  return value;
}

/// The weight of the largest magnitude along `steps`, with its sign. It is not zero.
Value findExtremes(Builder &builder, Value weights, unsigned steps) {
  TypedAttr zero = builder.getF32FloatAttr(0);
  SmallVector<Value> range = reduceShared(builder, weights, steps, {zero, zero}, [](Terms x) {
    Term low = x[1].apply<arith::MinimumFOp>(asFloat(x[0]));
    return SmallVector<Term>{low, x[2].apply<arith::MaximumFOp>(asFloat(x[0]))};
  });
  return combine(builder, range, builder.getF32Type(), [](Terms x) {
    Term extreme = select(x[1] > -x[0], x[1], x[0]);
    return select(extreme == 0, kSmallestScale, extreme);
  });
}

struct Fit {
  Value reach;
  /// By least squares, for the levels of that reach.
  Value scale;
};

/// For weights that are relative to their extreme.
Fit findBestFit(Builder &builder, Value weights, unsigned steps, int64_t bits) {
  SmallVector<TypedAttr> zeros(2 * kReaches.size(), builder.getF32FloatAttr(0));
  SmallVector<Value> sums = reduceShared(builder, weights, steps, zeros, [&](Terms x) {
    SmallVector<Term> totals;
    for (double reach : kReaches) {
      Term level = nearestOf(x[0] * reach, bits, /*wantsCode=*/false);
      totals.push_back(x[1 + totals.size()] + x[0] * level);
      totals.push_back(x[1 + totals.size()] + level * level);
    }
    return totals;
  });

  auto ofBest = [&](function_ref<Term(Term scale, double reach)> wanted) {
    return combine(builder, sums, builder.getF32Type(), [&](Terms x) {
      Term best = constantLike(x[0], -1);
      Term result = constantLike(x[0], formula::kNaN);
      for (auto [number, reach] : llvm::enumerate(kReaches)) {
        Term scale = x[2 * number] / atLeast(x[2 * number + 1], 1);
        Term explained = scale * x[2 * number];
        Term isBetter = explained > best;
        result = select(isBetter, wanted(scale, reach), result);
        best = select(isBetter, explained, best);
      }
      return result;
    });
  };
  return {ofBest([](Term scale, double reach) { return constantLike(scale, reach); }),
          ofBest([](Term scale, double) { return scale; })};
}

/// Codes of 6 bits are two planes, of 4 bits and of 2.
Value dequantizeLevels(Builder &builder, Value codes, Value scales, int64_t bits) {
  auto planeOf = [&](int64_t lowest, unsigned width) {
    Type plane = builder.getIntegerType(width);
    return combine(builder, codes, plane, [&](Terms x) { return convert(x[0] >> lowest, plane); });
  };
  SmallVector<Value> parts{scales, planeOf(0, 4)};
  if (bits != 4)
    parts.push_back(planeOf(4, 2));
  return combine(builder, parts, builder.getF32Type(), [&](Terms x) {
    Term level =
        asFloat(bits == 4 ? lookUpCode(x[1], kLevels) : joinPlanes(x[1], x[2]) + kLowestLevel);
    return level * asFloat(x[0]);
  });
}

} // namespace

Value quantizeWeightGroups(Builder &builder, Value weights, unsigned depth, int64_t bits) {
  ArrayRef<int64_t> shape = tensorType(weights).getShape();
  SmallVector<int64_t> grouped(shape);
  grouped[depth] /= kWeightGroup;
  grouped.insert(grouped.begin() + depth + 1, kWeightGroup);
  weights = reshape(builder, weights, grouped);

  Value extremes = findExtremes(builder, weights, depth + 1);
  Value relative = combine(builder, {weights, extremes}, builder.getF32Type(),
                           [](Terms x) { return asFloat(x[0]) / x[1]; });
  Fit fit = findBestFit(builder, relative, depth + 1, bits);
  Value codes = combine(builder, {relative, fit.reach}, builder.getI8Type(), [&](Terms x) {
    return toCode(nearestOf(x[0] * x[1], bits, /*wantsCode=*/true), 8);
  });
  Value scales = combine(builder, {fit.scale, extremes}, builder.getBF16Type(),
                         [&](Terms x) { return convert(x[0] * x[1], builder.getBF16Type()); });
  return reshape(builder, dequantizeLevels(builder, codes, scales, bits), shape);
}

Value quantizeActivationGroups(Builder &builder, Value activations, int64_t groupSteps,
                               unsigned bits) {
  auto reshaped = [&](Value tensor, ArrayRef<OpFoldResult> sizes) {
    return reshapeTo(builder, tensor, tightType(sizes, tensorType(tensor).getElementType()), sizes);
  };
  SmallVector<OpFoldResult> sizes = sizesOf(builder, activations);
  SmallVector<OpFoldResult> groups = sizes;
  groups.back() = builder.getIndexAttr(tensorType(activations).getShape().back() / groupSteps);
  SmallVector<OpFoldResult> split = groups;
  split.push_back(builder.getIndexAttr(groupSteps));
  unsigned steps = sizes.size();
  Value grouped = reshaped(activations, split);

  // Magnitudes are in the order of their bits, and a NaN comes after them all.
  Type f32 = builder.getF32Type();
  auto highest = static_cast<double>(llvm::maxIntN(bits));
  Value largest =
      reduceShared(builder, grouped, steps, {builder.getI32IntegerAttr(0)}, [](Terms x) {
        return SmallVector<Term>{x[1].apply<arith::MaxUIOp>(toBits(abs(asFloat(x[0]))))};
      })[0];
  Value scales = combine(builder, largest, f32, [&](Terms x) {
    return atLeast(fromBits(x[0]) * (1 / highest), kSmallestScale);
  });
  Value inverse = combine(builder, scales, f32, [](Terms x) { return 1 / x[0]; });
  Value codes = combine(builder, {grouped, inverse}, builder.getI32Type(), [&](Terms x) {
    return convert(nearestWithin(asFloat(x[0]) * x[1], -highest, highest), builder.getI32Type());
  });
  Value sums = reduceShared(builder, codes, steps, {builder.getI32IntegerAttr(0)},
                            [](Terms x) { return SmallVector<Term>{x[1] + x[0]}; })[0];
  Type code = builder.getIntegerType(bits);
  codes = combine(builder, codes, code, [&](Terms x) { return convert(x[0], code); });

  AffineMap all = builder.getMultiDimIdentityMap(steps);
  AffineExpr depth = all.getResults().back();
  AffineMap shared = all.replace(depth, depth.floorDiv(groupSteps), steps, 0);
  std::array operands{reshaped(codes, sizes), reshaped(scales, groups), reshaped(sums, groups)};
  linalg::GenericOp rounded =
      makeElementwise(builder, sizes, f32, operands, {all, shared, shared}, [&](ValueRange x) {
        return (asFloat(Term(builder, x[0])) * Term(builder, x[1])).value();
      });
  markRoundedGroups(rounded, groupSteps);
  return rounded.getResult(0);
}

} // namespace tegula::quantized
