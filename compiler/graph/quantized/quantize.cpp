#include "compiler/graph/quantized/quantize.h"

#include "compiler/graph/quantized/factors.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::quantized {
namespace {

/// A search has at most so many candidates, whose number rides in the lowest bits of their error.
constexpr int64_t kMostCandidates = 32;
/// Rows of this length are worth a pass and a total of their own.
constexpr int64_t kShortestRow = 256;

/// The scale at which the largest magnitude is `steps`.
Value scaleFor(Builder &builder, Value weights, ArrayRef<unsigned> dimensions, double steps) {
  Value largest =
      reduceShared(builder, weights, dimensions, {builder.getF32FloatAttr(0)}, [](Terms x) {
        return SmallVector<Term>{x[1].apply<arith::MaximumFOp>(abs(asFloat(x[0])))};
      })[0];
  return combine(builder, largest, builder.getF32Type(),
                 [&](Terms x) { return atLeast(x[0] / steps, kSmallestScale); });
}

struct Search {
  /// The codes are from `lowest` to `highest`.
  double lowest;
  double highest;
  int64_t candidates;
  /// Candidate i makes a code stand for `first + i * stride` of the scale.
  double first;
  double stride;

  Term multipleOf(Term number) const { return asFloat(number) * stride + first; }
  Term codeOf(Term steps, Term multiple) const {
    return nearestWithin(steps * (1 / multiple), lowest, highest);
  }
};

/// The best multiple of `scale` for the weights along `dimensions`.
Value findMultiple(Builder &builder, Value weights, Value scale, ArrayRef<unsigned> dimensions,
                   const Search &search) {
  // The candidates lie along a new first dimension.
  auto withFirst = [&](Value tensor) {
    SmallVector<int64_t> shape(tensorType(tensor).getShape());
    shape.insert(shape.begin(), 1);
    return reshape(builder, tensor, shape);
  };
  SmallVector<int64_t> shape(tensorType(weights).getRank() + 1, 1);
  shape.front() = search.candidates;
  auto count = llvm::to_vector(llvm::seq(static_cast<int32_t>(search.candidates)));
  Value numbers = arith::ConstantOp::create(
      builder,
      DenseIntElementsAttr::get(RankedTensorType::get(shape, builder.getI32Type()), count));

  Value inverse = combine(builder, scale, builder.getF32Type(), [](Terms x) { return 1 / x[0]; });
  auto later = llvm::map_to_vector(dimensions, [](unsigned dimension) { return dimension + 1; });
  Value errors = reduceShared(builder, {withFirst(weights), withFirst(inverse), numbers}, later,
                              {builder.getF32FloatAttr(0)}, [&](Terms x) {
                                Term steps = asFloat(x[0]) * x[1];
                                Term multiple = search.multipleOf(x[2]);
                                Term error = steps - search.codeOf(steps, multiple) * multiple;
                                return SmallVector<Term>{x[3] + error * error};
                              })[0];

  // Floats that are not negative are in the order of their bits.
  Value best =
      reduceShared(builder, {errors, numbers}, 0, {builder.getI32IntegerAttr(-1)}, [](Terms x) {
        Term key = (toBits(x[0]) & -kMostCandidates) | x[1];
        return SmallVector<Term>{x[2].apply<arith::MinUIOp>(key)};
      })[0];
  return combine(builder, reshape(builder, best, tensorType(best).getShape().drop_front()),
                 builder.getF32Type(),
                 [&](Terms x) { return search.multipleOf(x[0] & (kMostCandidates - 1)); });
}

Value findCodes(Builder &builder, Value weights, Value scale, Value multiple, const Search &search,
                unsigned bits) {
  return combine(builder, {weights, scale, multiple}, builder.getIntegerType(bits), [&](Terms x) {
    return toCode(search.codeOf(asFloat(x[0]) * (1 / x[1]), x[2]), bits);
  });
}

Value multiply(Builder &builder, Value left, Value right, Type element) {
  return combine(builder, {left, right}, element, [&](Terms x) {
    Term first = convert(x[0], element);
    return first * convert(x[1], element);
  });
}

} // namespace

Term asFloat(Term x) {
  return convert(x, x.builder().getF32Type());
}

Term nearestWithin(Term x, double lowest, double highest) {
  return roundEven(atMost(select(x > lowest, x, lowest), highest));
}

Term toCode(Term whole, unsigned bits) {
  Builder &builder = whole.builder();
  return convert(convert(whole, builder.getI32Type()), builder.getIntegerType(bits));
}

Value quantizeToBytes(Builder &builder, Value weights, ArrayRef<unsigned> dimensions) {
  constexpr Search kSearch{-127, 127, 16, 1, -1.0 / 256};
  Value scale = scaleFor(builder, weights, dimensions, kSearch.highest);
  Value multiple = findMultiple(builder, weights, scale, dimensions, kSearch);
  Value codes = findCodes(builder, weights, scale, multiple, kSearch, 8);
  return dequantize(
      builder, {.codes = codes, .scale = multiply(builder, scale, multiple, builder.getF32Type())});
}

Value quantizeByRange(Builder &builder, Value activations, ArrayRef<unsigned> dimensions) {
  // With the zero point rounded up, one step is left over for that.
  constexpr double kSteps = 254;
  auto widen = [](Term lowest, Term highest, Terms totals) {
    Term low = totals[0].apply<arith::MinimumFOp>(asFloat(lowest));
    return SmallVector<Term>{low, totals[1].apply<arith::MaximumFOp>(asFloat(highest))};
  };
  std::array<TypedAttr, 2> zeros{builder.getF32FloatAttr(0), builder.getF32FloatAttr(0)};

  // A large range is found in rows first, which cores can share.
  size_t inner = 0;
  for (int64_t length = 1; inner < dimensions.size() && length > 0 && length < kShortestRow;)
    length *=
        std::max<int64_t>(tensorType(activations).getDimSize(dimensions.rbegin()[inner++]), 0);
  SmallVector<Value> range =
      reduceShared(builder, activations, dimensions.take_back(inner), zeros,
                   [&](Terms x) { return widen(x[0], x[0], x.drop_front(1)); });
  if (inner < dimensions.size())
    range = reduceShared(builder, range, dimensions.drop_back(inner), zeros,
                         [&](Terms x) { return widen(x[0], x[1], x.drop_front(2)); });

  Type f32 = builder.getF32Type();
  Value scale = combine(builder, range, f32, [](Terms x) {
    Term high = x[1] * (1 / kSteps);
    return atLeast(high - x[0] * (1 / kSteps), kSmallestScale);
  });
  Value inverse = combine(builder, scale, f32, [](Terms x) { return 1 / x[0]; });
  Value zero = combine(builder, {range[0], inverse}, f32,
                       [](Terms x) { return nearestWithin(-floor(x[0] * x[1]), 0, UINT8_MAX); });
  Value codes = combine(builder, {activations, inverse, zero}, builder.getI8Type(), [](Terms x) {
    return toCode(nearestWithin(multiplyAdd(asFloat(x[0]), x[1], x[2]), 0, UINT8_MAX), 8);
  });
  zero = combine(builder, zero, builder.getI8Type(), [](Terms x) { return toCode(x[0], 8); });
  return dequantize(builder, {codes, /*isUnsigned=*/true, zero, scale});
}

} // namespace tegula::quantized
