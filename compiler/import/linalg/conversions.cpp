// The conversions of `arith` that kernels do not have, in terms of those that they have.
#include "compiler/import/linalg/rewriter.h"

#include <cmath>

using namespace mlir;
using arith::RoundingMode;

namespace tegula::linalg_input {
namespace {

Term asAtLeastF32(Term x) {
  return x.bitWidth() < 32 ? convert(x, x.builder().getF32Type()) : x;
}

/// Between the floats of one sign, the next larger magnitude has the next larger bits.
Term stepAwayFromZero(Term x, Term steps) {
  return x.with(arith::BitcastOp::create(x.builder(), x.type(), (toBits(x) + steps).value()));
}

/// Rounds to nearest, and moves to the other neighbour where the mode wants that one. A number that
/// is too large lies between the largest and infinity, so the type must have both.
Term roundTo(Term x, Type narrow, RoundingMode mode) {
  Term nearest = convert(x, narrow);
  if (mode == RoundingMode::to_nearest_even)
    return nearest;

  auto magnitudeOf = [&](Term rounded) { return abs(convert(rounded, x.type())); };
  Term none = constantLike(toBits(nearest), 0);
  Term inner = stepAwayFromZero(nearest, select(magnitudeOf(nearest) > abs(x), -1, none));
  Term outer = stepAwayFromZero(nearest, select(magnitudeOf(nearest) < abs(x), 1, none));
  switch (mode) {
  case RoundingMode::upward:
    return select(x > 0, outer, inner);
  case RoundingMode::downward:
    return select(x < 0, outer, inner);
  case RoundingMode::to_nearest_away:
    return select(abs(x) - magnitudeOf(inner) == magnitudeOf(outer) - abs(x), outer, nearest);
  default:
    return inner;
  }
}

LogicalResult replaceByRounded(Rewriter &rewriter, Term x, Type narrow,
                               std::optional<RoundingMode> given) {
  RoundingMode mode = given.value_or(RoundingMode::to_nearest_even);
  if (mode != RoundingMode::to_nearest_even &&
      !APFloat::semanticsHasInf(cast<FloatType>(narrow).getFloatSemantics()))
    return rewriter.refuse() << "rounding " << stringifyEnum(mode) << " is not supported for "
                             << narrow << ", which has no infinity";
  return rewriter.replace(roundTo(asAtLeastF32(x), narrow, mode).value());
}

LogicalResult rewriteTruncation(Rewriter &rewriter, arith::TruncFOp op) {
  if (!op.getRoundingmode())
    return success();
  return replaceByRounded(rewriter, rewriter.term(op.getIn()), op.getType(), op.getRoundingmode());
}

/// Only a scale's exponent counts.
Term scaleAs(Term scale, Type type) {
  Type exponent = Float8E8M0FNUType::get(type.getContext());
  return convert(scale.type() == exponent ? scale : convert(asAtLeastF32(scale), exponent), type);
}

LogicalResult rewriteScalingExtension(Rewriter &rewriter, arith::ScalingExtFOp op) {
  Type wide = op.getType().isF64() ? rewriter.getF64Type() : rewriter.getF32Type();
  Term product =
      convert(rewriter.term(op.getIn()), wide) * scaleAs(rewriter.term(op.getScale()), wide);
  return rewriter.replace(convert(product, op.getType()).value());
}

LogicalResult rewriteScalingTruncation(Rewriter &rewriter, arith::ScalingTruncFOp op) {
  // A quotient that overflows or vanishes in f32 rounds to nearest as it should, but no other way.
  Term x = rewriter.term(op.getIn());
  x = op.getRoundingmode() ? convert(x, rewriter.getF64Type()) : asAtLeastF32(x);
  return replaceByRounded(rewriter, x / scaleAs(rewriter.term(op.getScale()), x.type()),
                          op.getType(), op.getRoundingmode());
}

/// Upstream leaves a number out of range undefined. It saturates, and NaN gives 0, as in StableHLO.
template <typename Op>
LogicalResult rewriteToInteger(Rewriter &rewriter, Op op) {
  constexpr bool kIsSigned = std::is_same_v<Op, arith::FPToSIOp>;
  unsigned width = op.getType().getIntOrFloatBitWidth();
  double end = std::ldexp(1.0, static_cast<int>(kIsSigned ? width - 1 : width));

  Term x = asAtLeastF32(rewriter.term(op.getIn()));
  Term safe = select(x < end, atLeast(x, kIsSigned ? -end : 0), 0);
  Type machine = rewriter.getIntegerType(width <= 32 ? 32 : 64);
  Term integer = convert(rewriter.term(Op::create(rewriter, machine, safe.value())), op.getType());
  APInt largest = kIsSigned ? APInt::getSignedMaxValue(width) : APInt::getMaxValue(width);
  return rewriter.replace(select(x >= end, largest.getSExtValue(), integer).value());
}

} // namespace

void addConversionRewrites(Rewrites &rewrites) {
  rewrites.add(rewriteTruncation);
  rewrites.add(rewriteScalingExtension);
  rewrites.add(rewriteScalingTruncation);
  rewrites.add(rewriteToInteger<arith::FPToSIOp>);
  rewrites.add(rewriteToInteger<arith::FPToUIOp>);
}

} // namespace tegula::linalg_input
