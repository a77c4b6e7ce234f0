// Kernels for two products with work on rows between them (see ir/analysis/attention.h).
//
// A tile is a block of queries. Their scores against all keys go to scratch, the row passes turn
// them into weights where they lie, and the second product reads them from there. So the scores
// never leave the cache, and since the passes run the program's own ops in its own order, any mask,
// bias or kind of softmax means just what it did, NaNs included.
//
// Where a mask hides the last keys from all of a tile's queries, both products leave them out. The
// mask is evaluated, not analysed, so it may be causal, a padding or a position in a cache.
//
// A softmax's division is put off until after the second product. A tile for which that leaves the
// range of its floats is mixed again, with divided weights.
#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/attention_shortcuts.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/cpu/product/loop_nest.h"
#include "compiler/kernel/cpu/row_passes.h"
#include "compiler/kernel/math/math.h"
#include "compiler/schedule/cpu/attention.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

AttentionSchedule scheduleFor(const Machine &machine, const Attention &attention,
                              const Product &scores) {
  return scheduleAttention(
      machine,
      {.batch = scores.batches.constant(),
       .queries = scores.rows.constant(),
       .keys = scores.columns.constant(),
       .scoreBytes = elementSizeBytes(getElementTypeOrSelf(scores.generic->getResult(0))),
       .isMasked = isa<FloatType>(attention.weights.factor.getType()) && findMasking(attention),
       .isSoftmax = findNormalization(attention).has_value()});
}

class AttentionEmitter : AttentionKernel {
public:
  explicit AttentionEmitter(Emitter &emitter)
      : AttentionKernel(emitter), schedule_(scheduleFor(emitter.machine(), attention_, first_)),
        normalization_(schedule_.defersDivision ? findNormalization(attention_) : std::nullopt),
        masking_(schedule_.skipsKeys ? findMasking(attention_) : std::nullopt),
        weights_(normalization_ ? normalization_->exponentials : attention_.weights.operand->get()),
        scoring_(emitter, first_, schedule_.blockQueries), scores_(scoring_),
        mixing_(emitter, second_, schedule_.blockQueries, scores_.sums().rowStride),
        mixed_(mixing_, scores_.sums()), passes_(emitter, attention_.rows, weights_),
        keys_(first_.columns) {
    schedule_.rowWidth = scoring_.facts.epilogueWidth;
    schedule_.scores = scoring_.schedule;
    schedule_.mixing = mixing_.schedule;
    emitter.follow(schedule_);
  }

  void run() {
    if (normalization_) {
      rowSums_ =
          emitter_.scratch(getElementTypeOrSelf(weights_), space_.constant(schedule_.blockQueries));
      mixed_.divideRowsBy(rowSums_);
      if (normalization_->boundedExp) {
        normalization_->boundedExp->setAttr(kMayFlushAttr, builder_.getUnitAttr());
        normalization_->maximum->setAttr(kMayIgnoreNaNAttr, builder_.getUnitAttr());
      }
    }
    emitter_.forEachTile({first_.batches, ceilDiv(first_.rows, schedule_.blockQueries)},
                         [&](Position tile) {
                           batch_ = tile[0];
                           queries_ = blockOf(first_.rows, schedule_.blockQueries, tile[1]);
                           emitTile();
                         });
  }

private:
  void emitTile() {
    Index zero = space_.constant(0);
    visible_ = {zero, masking_ ? countVisibleKeys() : keys_, keys_};
    hidden_ = {visible_.count, keys_ - visible_.count, keys_};
    scores_.multiply(batch_, queries_, visible_);

    builder_.setWidth(schedule_.rowWidth);
    builder_.loop(queries_.count, [&](Index step) { weighKeys(step); });
    if (normalization_)
      mixWithinRange();
    else
      mix();
    mixed_.finish();
  }

  Span allColumns() const { return {space_.constant(0), second_.columns, second_.columns}; }

  void mix() {
    mixed_.multiply(batch_, queries_, allColumns(), &epilogue_,
                    masking_ ? countKeysToMix() : Index());
  }

  /// Both attempts are rounds of one loop, so that they share their code.
  void mixWithinRange() {
    Value yes = arith::ConstantOp::create(builder_, builder_.getBoolAttr(true));
    builder_.loop(space_.constant(2), yes, [&](Index round, ValueRange isNeeded) {
      auto attempt = [&] {
        builder_.loop(round, [&](Index) { divideWeights(); });
        mix();
        return Values{isOutOfRange()};
      };
      return builder_.branch(isNeeded.front(), attempt, [&] { return Values(isNeeded); });
    });
  }

  /// Whether mixing with undivided weights has overflowed, or may have underflowed. With the
  /// maximum subtracted, a row's sum is at least 1.
  Value isOutOfRange() {
    return holdsAnywhere(queries_.count, allColumns(), [&](Index step, Index column) {
      ScratchMatrix sums = mixed_.sums();
      Value mixed = builder_.spread(builder_.load(sums.buffer, step * sums.rowStride + column));
      Value rowSum = builder_.spread(builder_.load(rowSums_, step));

      formula::Builder formulas(builder_.getLoc(), builder_);
      formula::Term divisor(formulas, rowSum);
      return ((divisor < 0.5) | !isFinite(divisor + divisor.with(mixed))).value();
    });
  }

  void divideWeights() {
    builder_.loop(queries_.count, [&](Index step) {
      Value rowSum = builder_.load(rowSums_, step);
      builder_.vectorLoop({space_.constant(0), keys_, keys_}, [&](Index key) {
        Value weight = builder_.spread(builder_.load(scores_.sums().buffer, placeOf(step, key)));
        builder_.store(scores_.sums().buffer, placeOf(step, key),
                       arith::DivFOp::create(builder_, weight, builder_.spread(rowSum)));
      });
      builder_.store(rowSums_, step,
                     arith::ConstantOp::create(builder_, builder_.getOneAttr(rowSum.getType())));
    });
  }

  /// The position of a row among the scores.
  Position rowOf(Index step) {
    return first_.positionAt(batch_, queries_.begin + step, space_.constant(0));
  }

  Index placeOf(Index step, Index key) const { return step * scores_.sums().rowStride + key; }

  /// Turns one row of scores into weights.
  void weighKeys(Index step) {
    Position row = rowOf(step);
    Value seed = attention_.scores->getResult(0);
    auto bindScore = [&](Index key, ArrayRef<Index>) {
      generator_.bind(seed, scores_.element(queries_.begin + step, key));
    };
    auto bindSubstitute = [&](Index, ArrayRef<Index> inner) {
      generator_.bind(seed, builder_.zero(getElementTypeOrSelf(seed)));
      generator_.bind(masking_->select.getResult(0), maskValue(masking_->substitute, row, inner));
    };
    SmallVector<RowPasses::Stretch> stretches{{visible_, bindScore}};
    if (masking_)
      stretches.push_back({hidden_, bindSubstitute});

    auto storeWeight = [&](unsigned, Index key, ArrayRef<Index> inner) {
      builder_.store(scores_.sums().buffer, placeOf(step, key), weightAt(row, inner));
    };
    passes_.emitRow(row, storeWeight, stretches);
    if (normalization_)
      builder_.store(rowSums_, step, elementAt(normalization_->sum, row));
  }

  Value elementAt(Value placed, ArrayRef<Index> row, ArrayRef<Index> inner = {}) {
    return generator_.element(placed, emitter_.positionAt(attention_.rows, placed, row, inner));
  }

  Value weightAt(ArrayRef<Index> row, ArrayRef<Index> inner) {
    return normalization_ ? elementAt(weights_, row, inner) : factorAt(row, inner);
  }

  Value maskValue(Value wanted, ArrayRef<Index> row, ArrayRef<Index> inner) {
    Position loops = attention_.rows.loopsAt(masking_->select, row, inner);
    return generator_.bodyValue(masking_->select, loops, wanted);
  }

  /// Whether `test` holds for some index of `span`, in some round of `rounds`.
  Value holdsAnywhere(Index rounds, Span span, function_ref<Value(Index round, Index)> test) {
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
    return isVarying(lanes)
               ? vector::ReductionOp::create(builder_, vector::CombiningKind::OR, lanes)
               : lanes;
  }

  /// Up to the last group of keys that some query sees. The search starts from the end.
  Index countVisibleKeys() {
    builder_.setWidth(schedule_.scores.registers.lanes);
    int64_t group = schedule_.keyGroup();
    Index groups = ceilDiv(keys_, group);
    Value none = builder_.zero(builder_.getIndexType());

    auto isVisible = [&](Index step, Index key) -> Value {
      Position inner = delinearize(key, attention_.rows.innerSizes());
      Value condition = builder_.spread(maskValue(masking_->condition, rowOf(step), inner));
      return masking_->showsWhen
                 ? condition
                 : arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq, condition,
                                         builder_.zero(condition.getType()));
    };
    Values found = builder_.loop(groups, none, [&](Index fromEnd, ValueRange before) {
      auto tryGroup = [&] {
        Index number = space_.counter(groups, builder_.valueOf(groups - fromEnd - 1));
        Value any = holdsAnywhere(queries_.count, blockOf(keys_, group, number), isVisible);
        return Values{arith::SelectOp::create(builder_, any, builder_.valueOf(number + 1), none)};
      };
      Value isOpen = arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq, before[0], none);
      return builder_.branch(isOpen, tryGroup, [&] { return Values(before); });
    });
    return asCount(builder_.valueOf(min(asCount(found.front()) * group, keys_)));
  }

  /// Hidden keys add nothing if their weights are zero and their values finite. Otherwise, as in a
  /// row that is hidden throughout, all keys are mixed.
  Index countKeysToMix() {
    builder_.setWidth(schedule_.scores.registers.lanes);
    auto isNotZero = [&](Value x) -> Value {
      return arith::CmpFOp::create(builder_, arith::CmpFPredicate::UNE, x,
                                   builder_.zero(x.getType()));
    };
    Value hasWeight = holdsAnywhere(queries_.count, hidden_, [&](Index step, Index key) {
      return isNotZero(builder_.load(scores_.sums().buffer, placeOf(step, key)));
    });

    Value isNotFinite = holdsAnywhere(hidden_.count, allColumns(), [&](Index key, Index column) {
      Position depth = delinearize(bounded(hidden_.begin + key, keys_), second_.depthSizes);
      Position loops = second_.loopsAt(batch_, queries_.begin, column, depth);
      Value value = generator_.bodyValue(attention_.mixing, loops, attention_.values.factor);
      return isNotZero(arith::SubFOp::create(builder_, value, value));
    });
    Value needsAll = arith::OrIOp::create(builder_, hasWeight, isNotFinite);
    Value all = builder_.valueOf(keys_);
    return asCount(
        arith::SelectOp::create(builder_, needsAll, all, builder_.valueOf(visible_.count)));
  }

  Index asCount(Value value) { return space_.variable(value, /*isNonNegative=*/true); }

  AttentionSchedule schedule_;
  std::optional<Normalization> normalization_;
  std::optional<Masking> masking_;
  /// What the passes leave in scratch.
  Value weights_;
  ProductPlan scoring_;
  LoopNest scores_;
  ProductPlan mixing_;
  LoopNest mixed_;
  RowPasses passes_;
  Index keys_;
  Buffer rowSums_;

  // The current tile.
  Index batch_;
  Span queries_;
  Span visible_;
  Span hidden_;
};

} // namespace

void emitAttention(Emitter &emitter) {
  AttentionEmitter(emitter).run();
}

} // namespace tegula::cpu
