#include "compiler/kernel/cpu/attention/running_totals.h"

#include "compiler/kernel/math/math.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

using formula::Term;

/// Formulas at the place where `builder` is now.
struct Formulas : formula::Builder {
  explicit Formulas(VectorBuilder &builder) : formula::Builder(builder.getLoc(), builder) {}

  Term wide(Value value) { return convert(Term(*this, value), getF64Type()); }
  Term number(double value) {
    return {*this, arith::ConstantOp::create(*this, getF64FloatAttr(value))};
  }
};

} // namespace

Term decayOf(Term x) {
  Term power = x.apply<math::ExpOp>();
  power.value().getDefiningOp()->setAttr(kMayFlushAttr, x.builder().getUnitAttr());
  return power;
}

RunningTotals::RunningTotals(AttentionTile &tile)
    : tile_(tile), builder_(tile.emitter().builder()),
      type_(cast<FloatType>(tile.mixingPlan.sumType)), columns_(tile.allColumns().count) {
  Index keys = tile.scoring().columns;
  isMerged_ = tile.schedule.keyParts > 1
                  ? builder_.space().constant(1)
                  : min(max(keys - tile.schedule.blockKeys, 0), 1) + min(keys, 1) * -1 + 1;
  Index rows = builder_.space().constant(tile.schedule.blockQueries);
  fields_ = tile.emitter().scratch(builder_.getF64Type(), rows * Mixture);
  mixtures_ = tile.emitter().scratch(builder_.getF64Type(), rows * columns_);
  fadings_ = tile.emitter().scratch(builder_.getF64Type(), rows);
}

Value RunningTotals::load(Index step, Field field) {
  return builder_.load(fields_, step * Mixture + field);
}

void RunningTotals::store(Index step, Field field, Value value) {
  builder_.store(fields_, step * Mixture + field, value);
}

// A largest logit that is finite keeps a row of -inf from making NaNs on the way.
void RunningTotals::clear() {
  builder_.setWidth(tile_.schedule.mixing.registers.lanes);
  builder_.loop(tile_.queries.count, [&](Index step) {
    Formulas formulas(builder_);
    double lowest = -APFloat::getLargest(type_.getFloatSemantics()).convertToDouble();
    Value zero = formulas.number(0).value();
    store(step, Largest, formulas.number(lowest).value());
    store(step, Sum, zero);
    store(step, Ceiling, formulas.number(-formula::kInfinity).value());
    builder_.loop(isMerged_, [&](Index) {
      builder_.vectorLoop(tile_.allColumns(), [&](Index column) {
        builder_.store(mixtures_, step * columns_ + column, zero);
      });
    });
  });
}

Value RunningTotals::raise(Index step, Value largest) {
  Formulas formulas(builder_);
  Term before = convert(formulas.wide(load(step, Largest)), type_);
  Term after = atLeast(before, convert(before.with(largest), type_));
  store(step, Largest, formulas.wide(after.value()).value());
  Value drop = (before - after).value();

  builder_.loop(isMerged_, [&](Index) {
    Formulas inside(builder_);
    Term fading = inside.wide(decayOf(Term(inside, drop)).value());
    store(step, Sum, (inside.wide(load(step, Sum)) * fading).value());
    builder_.store(fadings_, step, fading.value());
  });
  return after.value();
}

void RunningTotals::addSum(Index step, Value sum) {
  Formulas formulas(builder_);
  Term before = formulas.wide(load(step, Sum));
  store(step, Sum, (before + formulas.wide(sum)).value());
}

void RunningTotals::addCeiling(Index step, Value ceiling) {
  Formulas formulas(builder_);
  Term before = formulas.wide(load(step, Ceiling));
  store(step, Ceiling, before.apply<arith::MaximumFOp>(formulas.wide(ceiling)).value());
}

void RunningTotals::blend(Index step, function_ref<Value(Index column)> added) {
  Value fading = builder_.spread(builder_.load(fadings_, step));
  builder_.vectorLoop(tile_.allColumns(), [&](Index column) {
    Value before = builder_.spread(builder_.load(mixtures_, step * columns_ + column));
    Value more = builder_.spread(added(column));
    Formulas formulas(builder_);
    Term faded = formulas.wide(before) * formulas.wide(fading);
    builder_.store(mixtures_, step * columns_ + column, (faded + formulas.wide(more)).value());
  });
}

void RunningTotals::addMixed() {
  ScratchMatrix sums = tile_.mixed.sums();
  builder_.setWidth(tile_.schedule.mixing.registers.lanes);
  builder_.loop(tile_.queries.count * isMerged_, [&](Index step) {
    blend(step,
          [&](Index column) { return builder_.load(sums.buffer, step * sums.rowStride + column); });
  });
}

void RunningTotals::publish(Buffer shared, Index firstRow) {
  builder_.setWidth(tile_.schedule.mixing.registers.lanes);
  builder_.loop(tile_.queries.count, [&](Index step) {
    Index start = (firstRow + step) * (columns_ + Mixture);
    for (Field field : {Largest, Sum, Ceiling})
      builder_.store(shared, start + field, load(step, field));
    builder_.vectorLoop(tile_.allColumns(), [&](Index column) {
      builder_.store(shared, start + Mixture + column,
                     builder_.load(mixtures_, step * columns_ + column));
    });
  });
}

void RunningTotals::merge(Buffer shared, Index firstRow) {
  builder_.setWidth(tile_.schedule.mixing.registers.lanes);
  builder_.loop(tile_.queries.count, [&](Index step) {
    Index start = (firstRow + step) * (columns_ + Mixture);
    Formulas formulas(builder_);
    Term largest = convert(formulas.wide(builder_.load(shared, start + Largest)), type_);
    Term fading =
        formulas.wide(decayOf(largest - largest.with(raise(step, largest.value()))).value());
    addSum(step, (formulas.wide(builder_.load(shared, start + Sum)) * fading).value());
    addCeiling(step, builder_.load(shared, start + Ceiling));
    Value spread = builder_.spread(fading.value());
    blend(step, [&](Index column) {
      Value theirs = builder_.spread(builder_.load(shared, start + Mixture + column));
      return arith::MulFOp::create(builder_, theirs, spread);
    });
  });
}

Value RunningTotals::divide() {
  builder_.setWidth(tile_.schedule.mixing.registers.lanes);
  // Its exponential is 0, and not even denormal.
  double negligible = 0.75 * (APFloat::semanticsMinExponent(type_.getFloatSemantics()) -
                              static_cast<int>(type_.getFPMantissaWidth()));

  builder_.loop(tile_.queries.count, [&](Index step) {
    Formulas formulas(builder_);
    Term sum = formulas.wide(load(step, Sum));
    bool allowsEmptyRows = tile_.softmax && tile_.softmax->allowsEmptyRows;
    // Without keys there is nothing to divide, and the result is an empty sum.
    if (Index keys = tile_.scoring().columns; !(keys - 1).isNonNegative())
      sum = select(sum.with(builder_.isLess(keys.space().constant(0), keys)), sum, 1);
    Term inverse = 1 / (allowsEmptyRows ? select(sum == 0, 1, sum) : sum);
    Term ceiling = formulas.wide(load(step, Ceiling));
    Term isSound = ceiling - formulas.wide(load(step, Largest)) < negligible;
    builder_.store(fadings_, step, select(isSound, inverse, formula::kNaN).value());
  });

  ScratchMatrix sums = tile_.mixed.sums();
  auto fromTotals = [&](Index step, Index column) {
    return builder_.load(mixtures_, step * columns_ + column);
  };
  auto fromSums = [&](Index step, Index column) {
    return builder_.load(sums.buffer, step * sums.rowStride + column);
  };
  return builder_.branch(
      builder_.isLess(builder_.space().constant(0), isMerged_),
      [&] { return Values{divideMixture(fromTotals)}; },
      [&] { return Values{divideMixture(fromSums)}; })[0];
}

/// The inverses of the sums are in `fadings_`.
Value RunningTotals::divideMixture(function_ref<Value(Index step, Index column)> mixtureAt) {
  ScratchMatrix sums = tile_.mixed.sums();
  auto divideAt = [&](Index step, Index column) {
    Formulas formulas(builder_);
    Term mixture(formulas, builder_.spread(mixtureAt(step, column)));
    Term inverse = convert(mixture.with(builder_.load(fadings_, step)), mixture.elementType());
    Term mean = convert(mixture * mixture.with(builder_.spread(inverse.value())), type_);
    builder_.store(sums.buffer, step * sums.rowStride + column, mean.value());
    return (!isFinite(mean)).value();
  };
  return tile_.holdsAnywhere(tile_.queries.count, tile_.allColumns(), divideAt);
}

} // namespace tegula::cpu
