// A running softmax for few queries, whose time goes into reading each key and value once.
//
// A team of a few neighbouring threads takes one key at a time. Each member has some features of
// all queries and of their mixtures in its registers, and loads the same features of keys and
// values, several keys ahead. Shuffles complete a score. So no team waits for another until the
// end, when they bring their totals to one largest logit and add them up.
#include "compiler/kernel/gpu/attention/key_walk.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

class TeamWalk final : public KeyWalk {
public:
  TeamWalk(const AttentionTile &tile, const RunningTotals &totals)
      : KeyWalk(tile, totals), members_(schedule_.members), neighbours_(schedule_.neighbours),
        teams_(schedule_.threads / members_), team_(floorDiv(workgroup_.thread(), members_)),
        ownColumns_(shareOf(kernel_.columns())),
        ofThreads_(workgroup_.shared(kernel_.type(), schedule_.queries * (kMixture + ownColumns_) *
                                                         (schedule_.threads + 1))) {
    pieceColumns = pieceStride = std::max<int64_t>(kernel_.columns(), 1);
    piece = workgroup_.shared(kernel_.type(), schedule_.queries * pieceStride);
  }

  RunningRows take(BlockRange blocks, BlockRange) override {
    factors_ = kernel_.queriesAndKeys(tile_.batch);
    values_ = kernel_.values(tile_.batch);
    queries_.clear();
    for (int64_t row = 0; row < schedule_.queries; ++row)
      queries_.push_back(loadLine(factors_.left, tile_.queryOf(space_.constant(row))));

    Index keys = kernel_.keyCount();
    Index wholeBlocks =
        mod(keys, schedule_.keys).is(0)
            ? blocks.count
            : min(max(floorDiv(keys, schedule_.keys) - blocks.first, 0), blocks.count);
    int64_t atOnce = schedule_.keys / teams_;
    RunningRows rows = totals_.empty(schedule_.queries, ownColumns_);
    rows = totals_.loop(wholeBlocks, atOnce, rows, [&](Index turn, RunningRows &running) {
      Index first = tile_.firstKeyOf(blocks, turn) + team_;
      Position own;
      for (int64_t number = 0; number < atOnce; ++number)
        own.push_back(bounded(first + number * teams_, keys));
      takeKeys(own, nullptr, running);
    });

    Index rounds = (blocks.count - wholeBlocks) * ceilDiv(mod(keys, schedule_.keys), teams_);
    rows = totals_.loop(rounds, std::nullopt, rows, [&](Index round, RunningRows &running) {
      Index key = floorDiv(keys, schedule_.keys) * schedule_.keys + round * teams_ + team_;
      takeKeys(clampBelow(key, keys), workgroup_.isBelow(key, keys), running);
    });
    meet(rows);
    return rows;
  }

  void leavePiece(const RunningRows &, int64_t) override {
    workgroup_.forEach(space_.constant(schedule_.queries * kernel_.columns()), [&](Index number) {
      Index run = floorDiv(mod(number, pieceColumns), neighbours_);
      Index own =
          floorDiv(run, members_) * neighbours_ + mod(mod(number, pieceColumns), neighbours_);
      builder_.store(
          piece, number,
          sumOfTeams(floorDiv(number, pieceColumns), own + kMixture, mod(run, members_)));
    });
  }

private:
  /// What each thread leaves of a row in `ofThreads_`.
  enum : int64_t { kLargest, kSum, kMixture };

  int64_t shareOf(int64_t features) const {
    return llvm::divideCeilSigned(features, members_ * neighbours_) * neighbours_;
  }

  /// This member's share of `count` features. Those past the last are zeros, if `isPadded`.
  Values loadShare(int64_t count, bool isPadded, function_ref<Value(Index feature)> element) {
    Index runs = space_.constant(count / neighbours_);
    Values share;
    for (int64_t own = 0; own < shareOf(count); ++own) {
      Index run = mod(workgroup_.thread(), members_) + own / neighbours_ * members_;
      share.push_back(element(clampBelow(run, runs) * neighbours_ + own % neighbours_));
      if (isPadded)
        share.back() = builder_.createOrFold<arith::SelectOp>(
            workgroup_.isBelow(run, runs), share.back(), builder_.zero(kernel_.type()));
    }
    return share;
  }

  Values loadLine(const Matrix &matrix, Index line) {
    return loadShare(kernel_.depth(), /*isPadded=*/true,
                     [&](Index feature) { return matrix.element(line, feature); });
  }

  /// With `isKey`, only the teams for which that holds count theirs.
  void takeKeys(ArrayRef<Index> keys, Value isKey, RunningRows &rows) {
    SmallVector<Values> features;
    SmallVector<Values> values;
    for (Index key : keys)
      features.push_back(loadLine(factors_.right, key));
    for (Index key : keys)
      values.push_back(loadShare(kernel_.columns(), /*isPadded=*/false,
                                 [&](Index column) { return values_.element(column, key); }));

    SmallVector<Values> logits(schedule_.queries);
    for (int64_t row = 0; row < schedule_.queries; ++row) {
      for (auto [key, ofKey] : llvm::zip_equal(keys, features)) {
        Value sum = builder_.zero(kernel_.type());
        for (auto [left, right] : llvm::zip_equal(queries_[row], ofKey))
          sum = totals_.multiplyAdd(left, right, sum);
        logits[row].push_back(kernel_.logitOf(totals_.sumAmong(members_, sum), tile_.batch,
                                              tile_.queryOf(space_.constant(row)), key));
      }
    }

    auto mix = [&](RunningRows &running) {
      for (auto [row, ofRow] : llvm::zip_equal(running, logits))
        for (auto [weight, ofKey] : llvm::zip_equal(totals_.weigh(row, ofRow, 1), values))
          for (auto [mixture, value] : llvm::zip_equal(row.mixture, ofKey))
            mixture = totals_.multiplyAdd(weight, value, mixture);
    };
    if (isKey)
      rows = totals_.when(isKey, rows, mix);
    else
      mix(rows);
  }

  Index placeOfThread(Index row, Index field, Index thread) const {
    return (row * (kMixture + ownColumns_) + field) * (schedule_.threads + 1) + thread;
  }

  Value sumOfTeams(Index row, Index field, Index member) {
    auto add = [&](Index team, ValueRange sum) {
      Value more = builder_.load(ofThreads_, placeOfThread(row, field, team * members_ + member));
      return Values{arith::AddFOp::create(builder_, sum.front(), more)};
    };
    return builder_.loop(space_.constant(teams_), builder_.zero(kernel_.type()), add).front();
  }

  void meet(RunningRows &rows) {
    auto leave = [&](size_t row, int64_t field, Value value) {
      Index place = placeOfThread(space_.constant(static_cast<int64_t>(row)),
                                  space_.constant(field), workgroup_.thread());
      builder_.store(ofThreads_, place, value);
    };
    auto forEachRow = [&](function_ref<void(Index)> body) {
      workgroup_.barrier();
      workgroup_.forEach(space_.constant(schedule_.queries), body);
    };

    for (auto [number, row] : llvm::enumerate(rows))
      leave(number, kLargest, row.largest);
    forEachRow([&](Index row) {
      auto raise = [&](Index team, ValueRange largest) {
        Index place = placeOfThread(row, space_.constant(kLargest), team * members_);
        return Values{totals_.larger(largest.front(), builder_.load(ofThreads_, place))};
      };
      Value lowest = totals_.empty(1, 0).front().largest;
      builder_.store(largests, row, builder_.loop(space_.constant(teams_), lowest, raise).front());
    });
    workgroup_.barrier();

    for (auto [number, row] : llvm::enumerate(rows)) {
      totals_.fade(row, builder_.load(largests, space_.constant(static_cast<int64_t>(number))));
      leave(number, kSum, row.sum);
      for (int64_t own = 0; own < ownColumns_; ++own)
        leave(number, kMixture + own, row.mixture[own]);
    }
    forEachRow([&](Index row) {
      builder_.store(sums, row, sumOfTeams(row, space_.constant(kSum), space_.constant(0)));
    });
  }

  int64_t members_;
  int64_t neighbours_;
  int64_t teams_;
  Index team_;
  int64_t ownColumns_;
  Buffer ofThreads_;

  // From `take` on.
  Factors factors_;
  Matrix values_;
  /// This member's share of each.
  SmallVector<Values> queries_;
};

} // namespace

std::unique_ptr<KeyWalk> makeTeamWalk(const AttentionTile &tile, const RunningTotals &totals) {
  return std::make_unique<TeamWalk>(tile, totals);
}

} // namespace tegula::gpu
