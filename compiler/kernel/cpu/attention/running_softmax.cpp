// Attention with a softmax, a block of keys at a time, so that its scratch does not grow with them.
//
//     for each block of keys
//       scores  = queries x keys
//       logits  = the program's own ops on each score: scale, cap, bias, mask
//       weights = exp(logit - largest so far)
//       totals += weights x values                     (running_totals.h)
//     result = mixture / sum
//
// That first attempt takes two chances: it skips hidden keys, and it mixes with weights that are
// not divided yet. If a result is then not finite, or a skipped key may have counted, as in a row
// that is hidden throughout, a second attempt takes all keys with weights too small to overflow.
#include "compiler/kernel/cpu/attention/running_totals.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

using formula::Term;

class RunningSoftmax {
public:
  explicit RunningSoftmax(AttentionTile &tile)
      : tile_(tile), emitter_(tile.emitter()), builder_(emitter_.builder()),
        space_(emitter_.space()), schedule_(tile.schedule), type_(tile.mixingPlan.sumType),
        keys_(tile.scoring().columns), totals_(tile),
        partKeys_(max(ceilDiv(keys_, schedule_.keyParts * schedule_.keyGroup()),
                      std::max<int64_t>(schedule_.shortestPart / schedule_.keyGroup(), 1)) *
                  schedule_.keyGroup()),
        parts_(schedule_.keyParts == 1 ? space_.constant(1)
                                       : max(floorDiv(keys_ + partKeys_ - 1, partKeys_), 1)) {}

  void run() {
    const Product &scoring = tile_.scoring();
    Index blocks = ceilDiv(scoring.rows, schedule_.blockQueries);
    emitter_.forEachTile({scoring.batches, blocks, parts_}, [&](Position place) {
      tile_.batch = place[0];
      tile_.queries = blockOf(scoring.rows, schedule_.blockQueries, place[1]);
      emitTile(place[2]);
    });
  }

private:
  /// Both attempts are rounds of one loop, so that they share their code.
  void emitTile(Index part) {
    Value yes = arith::ConstantOp::create(builder_, builder_.getBoolAttr(true));
    Value no = builder_.zero(yes.getType());
    builder_.loop(space_.constant(2), yes, [&](Index round, ValueRange isNeeded) {
      Value isFirst = builder_.isLess(round, space_.constant(1));
      auto conclude = [&] {
        Value isRedone = arith::AndIOp::create(builder_, isFirst, totals_.divide());
        builder_.branch(
            isRedone, [] { return Values(); },
            [&] {
              tile_.mixed.finish(tile_.batch, tile_.queries, tile_.allColumns(), tile_.epilogue());
              return Values();
            });
        return Values{isRedone};
      };
      auto attempt = [&] {
        takeKeys(keysOf(part, isFirst), isFirst);
        if (parts_.is(1))
          return conclude();
        Value isWhole = builder_.branch(
            isFirst, [&] { return Values{meet(part)}; }, [&] { return Values{yes}; })[0];
        return builder_.branch(isWhole, conclude, [&] { return Values{no}; });
      };
      return builder_.branch(isNeeded.front(), attempt, [&] { return Values{no}; });
    });
  }

  Index either(Value condition, Index first, Index second) {
    Value ifTrue = builder_.valueOf(first);
    return tile_.asCount(
        arith::SelectOp::create(builder_, condition, ifTrue, builder_.valueOf(second)));
  }

  Span keysOf(Index part, Value isFirst) {
    if (parts_.is(1))
      return {space_.constant(0), keys_, keys_};
    int64_t group = schedule_.keyGroup();
    Index begin = either(isFirst, floorDiv(part * partKeys_, group), space_.constant(0)) * group;
    return {begin, either(isFirst, min(keys_ - begin, partKeys_), keys_), keys_};
  }

  /// Hands this part's totals in. The last to do so merges all, in their order, and gets true.
  Value meet(Index part) {
    Buffer counters = emitter_.resultBuffer(emitter_.results().size());
    Buffer shared = emitter_.resultBuffer(emitter_.results().size() + 1);
    auto firstRowOf = [&](Index number) {
      return (tile_.batch * schedule_.keyParts + number) * schedule_.blockQueries;
    };
    totals_.publish(shared, firstRowOf(part));

    Value one = arith::ConstantIntOp::create(builder_, 1, 32);
    Value earlier = memref::AtomicRMWOp::create(builder_, arith::AtomicRMWKind::addi, one,
                                                counters.memref, builder_.valueOf(tile_.batch));
    earlier = arith::IndexCastOp::create(builder_, builder_.getIndexType(), earlier);
    Value isLast = builder_.isLess(parts_, tile_.asCount(earlier) + 2);
    builder_.when(isLast, [&] {
      builder_.store(counters, tile_.batch, builder_.zero(one.getType()));
      totals_.clear();
      builder_.loop(parts_, [&](Index number) { totals_.merge(shared, firstRowOf(number)); });
    });
    return isLast;
  }

  void takeKeys(Span keys, Value isFirst) {
    // In the second attempt, the weights of a row add up to 1 at most.
    formula::Builder formulas(builder_.getLoc(), builder_);
    Value count =
        arith::IndexCastOp::create(builder_, builder_.getI64Type(), builder_.valueOf(keys_));
    Value damping =
        select(Term(formulas, isFirst), 1, 1 / convert(Term(formulas, count), type_)).value();

    totals_.clear();
    builder_.loop(ceilDiv(keys.count, schedule_.blockKeys), [&](Index number) {
      Span block = blockOf(keys.count, schedule_.blockKeys, number);
      block = {keys.begin + block.begin, block.count, keys_};
      Span taken = tile_.masking ? skipHidden(block, isFirst) : block;
      // An only block leaves the mixture, so it runs even without keys.
      builder_.whenAny(taken.count + 1 - totals_.isMerged(), {}, [&] {
        tile_.scores.multiply(tile_.batch, tile_.queries, taken);
        builder_.setWidth(schedule_.rowWidth);
        builder_.loop(tile_.queries.count, [&](Index step) { weigh(step, taken, damping); });
        tile_.mixed.multiply(tile_.batch, tile_.queries, tile_.allColumns(), nullptr, taken);
        totals_.addMixed();
        return Values();
      });
    });
  }

  /// Runs `merge` over the lanes that are on, for each vector of `keys`, and then across the lanes.
  Value reduce(Span keys, double identity, function_ref<Term(Term, Term)> merge,
               function_ref<Value(Index key)> termAt) {
    Value start = builder_.spread(
        arith::ConstantOp::create(builder_, builder_.getFloatAttr(type_, identity)));
    auto combine = [&](Value total, Value term) {
      formula::Builder formulas(builder_.getLoc(), builder_);
      return merge(Term(formulas, total), Term(formulas, term)).value();
    };
    Value total = builder_.vectorLoop(keys, 1, start, [&](Index key, int64_t, Values &totals) {
      VectorBuilder::Scope scope(builder_);
      Value term = builder_.spread(termAt(key));
      if (builder_.mask())
        term = arith::SelectOp::create(builder_, builder_.mask(), term, start);
      totals[0] = combine(totals[0], term);
    })[0];

    for (int64_t half = builder_.width() / 2; half > 0; half /= 2) {
      Value lower = pickLanes(builder_, total, 0, 1, half);
      total = combine(lower, pickLanes(builder_, total, half, 1, half));
    }
    return isVarying(total) ? Value(vector::ExtractOp::create(builder_, total, 0)) : total;
  }

  /// Turns one row of scores into weights. The largest logit ignores a NaN, which spoils the sum.
  void weigh(Index step, Span keys, Value damping) {
    ScratchMatrix row = tile_.scores.sums();
    auto placeOf = [&](Index key) { return step * row.rowStride + exposeLanes(key) - keys.begin; };

    auto larger = [](Term total, Term logit) { return atLeast(total, logit); };
    Value largest = reduce(keys, -formula::kInfinity, larger, [&](Index key) {
      emitter_.generator().bind(tile_.attention().scores->getResult(0),
                                tile_.scores.element(tile_.queries.begin + step, key));
      Value logit = logitAt(step, key);
      builder_.store(row.buffer, placeOf(key), logit);
      return logit;
    });
    largest = builder_.spread(totals_.raise(step, largest));

    damping = builder_.spread(damping);
    Value sum = reduce(
        keys, 0, [](Term total, Term weight) { return total + weight; },
        [&](Index key) {
          Value logit = builder_.spread(builder_.load(row.buffer, placeOf(key)));
          formula::Builder formulas(builder_.getLoc(), builder_);
          Term weight = decayOf(Term(formulas, logit) - Term(formulas, largest));
          weight = weight * weight.with(damping);
          builder_.store(row.buffer, placeOf(key), weight.value());
          return weight.value();
        });
    totals_.addSum(step, sum);
  }

  Value logitAt(Index step, Index key) {
    return tile_.elementAt(tile_.softmax.value_or(Softmax()).logits, step, key);
  }

  /// Gives the part of `block` that is left to multiply.
  Span skipHidden(Span block, Value isFirst) {
    Span taken{block.begin, either(isFirst, tile_.visiblePart(block).count, block.count), keys_};
    Span hidden{taken.begin + taken.count, block.count - taken.count, keys_};
    Value addend = tile_.masking.value_or(Masking()).addend;

    builder_.whenAny(hidden.count, {}, [&] {
      Value isOdd = tile_.hasOddValue(hidden);
      if (addend)
        isOdd = arith::OrIOp::create(builder_, isOdd, hasLargeFactor(hidden));
      builder_.loop(tile_.queries.count, [&](Index step) {
        Value ceiling = ceilingOf(step, hidden);
        formula::Builder formulas(builder_.getLoc(), builder_);
        Term bound = Term(formulas, ceiling) + (addend ? kLargestModestScore : 0);
        totals_.addCeiling(step, select(bound.with(isOdd), formula::kNaN, bound).value());
      });
      return Values();
    });
    return taken;
  }

  Value ceilingOf(Index step, Span hidden) {
    Masking mask = tile_.masking.value_or(Masking());
    // Most masks put one constant in the place of a logit.
    if (!mask.addend && mask.generic.getResult(0) == tile_.softmax.value_or(Softmax()).logits &&
        mask.substitute.getDefiningOp<arith::ConstantOp>())
      return tile_.maskValue(mask.substitute, step, space_.constant(0));

    auto highest = [](Term total, Term logit) { return total.apply<arith::MaximumFOp>(logit); };
    return reduce(hidden, -formula::kInfinity, highest, [&](Index key) {
      if (mask.addend)
        return tile_.maskValue(mask.addend, step, key);
      tile_.bindHidden(step, key);
      return logitAt(step, key);
    });
  }

  /// Whether one of the tile's queries or of `keys` has a feature that is large, or no number.
  Value hasLargeFactor(Span keys) {
    const Product &scoring = tile_.scoring();
    Index features = product(space_, scoring.depthSizes);
    auto holdsIn = [&](const Contraction::Side &side, Span span) {
      Span all{space_.constant(0), features, features};
      return tile_.holdsAnywhere(span.count, all, [&](Index number, Index feature) {
        Index own = bounded(span.begin + number, span.size);
        Position loops = scoring.loopsAt(tile_.batch, &side == &scoring.left ? own : all.begin,
                                         &side == &scoring.left ? all.begin : own,
                                         delinearize(feature, scoring.depthSizes));
        Value factor = emitter_.generator().bodyValue(scoring.generic, loops, side.factor);
        formula::Builder formulas(builder_.getLoc(), builder_);
        return (!(abs(Term(formulas, factor)) < kLargestModestFactor)).value();
      });
    };
    Value inQueries = holdsIn(scoring.left, tile_.queries);
    return arith::OrIOp::create(builder_, inQueries, holdsIn(scoring.right, keys));
  }

  AttentionTile &tile_;
  Emitter &emitter_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  const AttentionSchedule &schedule_;
  Type type_;
  Index keys_;
  RunningTotals totals_;
  Index partKeys_;
  Index parts_;
};

} // namespace

void emitRunningSoftmax(AttentionTile &tile) {
  RunningSoftmax(tile).run();
}

} // namespace tegula::cpu
