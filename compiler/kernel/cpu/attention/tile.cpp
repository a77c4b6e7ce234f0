#include "compiler/kernel/cpu/attention/tile.h"

#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/cpu/emitters.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

using formula::Term;

AttentionSchedule scheduleFor(Emitter &emitter, const Attention &attention, const Product &scores,
                              const std::optional<Softmax> &softmax) {
  std::optional<Masking> masking = findMasking(attention, softmax);
  return scheduleAttention(
      emitter.machine(),
      {.batch = scores.batches.constant(),
       .queries = scores.rows.constant(),
       .keys = scores.columns.constant(),
       .scoreBytes = elementSizeBytes(getElementTypeOrSelf(scores.generic->getResult(0))),
       .isMasked = isa<FloatType>(attention.weights.factor.getType()) && masking,
       .isMaskAdded = masking && masking->addend,
       .isSoftmax = softmax.has_value(),
       .keyParts = keyParts(emitter.kernel())});
}

/// The keys whose scores are in scratch at a time.
Index mostKeys(Index keys, const AttentionSchedule &schedule) {
  if (schedule.blockKeys == 0 || keys.constant().value_or(INT64_MAX) <= schedule.blockKeys)
    return keys;
  return keys.space().constant(schedule.blockKeys);
}

} // namespace

AttentionTile::AttentionTile(Emitter &emitter)
    : AttentionKernel(emitter), softmax(findSoftmax(attention_)),
      schedule(scheduleFor(emitter, attention_, first_, softmax)),
      masking(schedule.skipsKeys ? findMasking(attention_, softmax) : std::nullopt),
      scoringPlan(emitter, first_, schedule.blockQueries),
      scores(scoringPlan, {}, mostKeys(first_.columns, schedule)),
      mixingPlan(emitter, second_, schedule.blockQueries, scores.sums().rowStride),
      mixed(mixingPlan, scores.sums()) {
  schedule.rowWidth = scoringPlan.facts.epilogueWidth;
  schedule.scores = scoringPlan.schedule;
  schedule.mixing = mixingPlan.schedule;
  emitter.follow(schedule);
}

Position AttentionTile::rowOf(Index step) const {
  return first_.positionAt(batch, queries.begin + step, space_.constant(0));
}

Position AttentionTile::innerOf(Index key) const {
  return delinearize(key, attention_.rows.innerSizes());
}

Value AttentionTile::elementAt(Value placed, Index step, Index key) {
  return generator_.element(
      placed, emitter_.positionAt(attention_.rows, placed, rowOf(step), innerOf(key)));
}

Value AttentionTile::weightAt(Index step, Index key) {
  return factorAt(rowOf(step), innerOf(key));
}

Value AttentionTile::maskValue(Value wanted, Index step, Index key) {
  linalg::GenericOp generic = masking.value_or(Masking()).generic;
  return generator_.bodyValue(generic, attention_.rows.loopsAt(generic, rowOf(step), innerOf(key)),
                              wanted);
}

void AttentionTile::bindHidden(Index step, Index key) {
  Masking select = masking.value_or(Masking());
  Value seed = attention_.scores->getResult(0);
  generator_.bind(seed, builder_.zero(getElementTypeOrSelf(seed)));
  generator_.bind(select.generic.getResult(0), maskValue(select.substitute, step, key));
}

Value AttentionTile::holdsAnywhere(Index rounds, Span span,
                                   function_ref<Value(Index round, Index)> test) {
  Value none = builder_.spread(builder_.zero(builder_.getI1Type()));
  auto testRound = [&](Index round, ValueRange before) {
    return builder_.vectorLoop(span, 1, before, [&](Index index, int64_t, Values &found) {
      Value holds = builder_.spread(test(round, index));
      if (builder_.mask())
        holds = arith::AndIOp::create(builder_, holds, builder_.mask());
      found[0] = arith::OrIOp::create(builder_, found[0], holds);
    });
  };
  Value lanes = builder_.loop(rounds, none, testRound).front();
  formula::Builder formulas(builder_.getLoc(), builder_);
  return anyLane(Term(formulas, lanes)).value();
}

Value AttentionTile::isVisible(Index step, Index key) {
  Masking mask = masking.value_or(Masking());
  Value decider = maskValue(mask.addend ? mask.addend : mask.condition, step, key);
  formula::Builder formulas(builder_.getLoc(), builder_);
  Term term(formulas, decider);
  if (mask.addend)
    return (!(term < kHidingAddend)).value();
  return (mask.showsWhen ? term : !term).value();
}

Span AttentionTile::visiblePart(Span keys) {
  builder_.setWidth(schedule.scores.registers.lanes);
  int64_t group = schedule.keyGroup();
  Index groups = ceilDiv(keys.count, group);
  Value none = builder_.zero(builder_.getIndexType());

  Values found = builder_.loop(groups, none, [&](Index fromEnd, ValueRange before) {
    auto tryGroup = [&] {
      Index number = space_.counter(groups, builder_.valueOf(groups - fromEnd - 1));
      Span some = blockOf(keys.count, group, number);
      Value any = holdsAnywhere(queries.count, {keys.begin + some.begin, some.count, keys.size},
                                [&](Index step, Index key) { return isVisible(step, key); });
      return Values{arith::SelectOp::create(builder_, any, builder_.valueOf(number + 1), none)};
    };
    Value isOpen = arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq, before[0], none);
    return builder_.branch(isOpen, tryGroup, [&] { return Values(before); });
  });
  return {keys.begin, asCount(builder_.valueOf(min(asCount(found.front()) * group, keys.count))),
          keys.size};
}

Value AttentionTile::hasOddValue(Span keys) {
  builder_.setWidth(schedule.scores.registers.lanes);
  return holdsAnywhere(keys.count, allColumns(), [&](Index key, Index column) {
    Position depth = delinearize(bounded(keys.begin + key, keys.size), second_.depthSizes);
    Position loops = second_.loopsAt(batch, queries.begin, column, depth);
    Value value = generator_.bodyValue(attention_.mixing, loops, attention_.values.factor);
    formula::Builder formulas(builder_.getLoc(), builder_);
    return (!isFinite(Term(formulas, value))).value();
  });
}

Span AttentionTile::allColumns() const {
  return {space_.constant(0), second_.columns, second_.columns};
}

Index AttentionTile::asCount(Value value) const {
  return space_.variable(value, /*isNonNegative=*/true);
}

void emitAttention(Emitter &emitter) {
  AttentionTile tile(emitter);
  (tile.softmax ? emitRunningSoftmax : emitWholeRows)(tile);
}

} // namespace tegula::cpu
