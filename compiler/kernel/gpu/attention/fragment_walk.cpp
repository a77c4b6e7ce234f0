// A running softmax on NVIDIA's tensor cores, in the manner of FlashAttention 2.
//
// A warp has its queries to itself, so scores and weights never leave its registers. In a fragment
// of sums, four neighbouring threads share two rows. They agree on a row's largest logit by two
// shuffles, and put their sums together only in the end.
#include "compiler/kernel/gpu/attention/fragment_products.h"
#include "compiler/kernel/gpu/attention/key_walk.h"
#include "compiler/kernel/gpu/slices.h"
#include "compiler/kernel/gpu/warpgroups/attention_products.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kRowSharers = 4;

class FragmentWalk final : public KeyWalk {
public:
  FragmentWalk(const AttentionTile &tile, const RunningTotals &totals)
      : KeyWalk(tile, totals),
        products_(schedule_.usesWarpgroups ? makeWarpgroupProducts(tile) : makeWarpProducts(tile)),
        ownRows_(schedule_.queries * kRowSharers / schedule_.threads) {
    piece = workgroup_.pooled(kernel_.type(), 0, schedule_.queries * pieceStride);
  }

  RunningRows take(BlockRange blocks, BlockRange shown) override {
    products_->begin(blocks);
    // There are no registers to bank sums in, and the factors have far fewer digits anyway.
    RunningRows rows = totals_.loop(
        blocks.count, std::nullopt, totals_.empty(ownRows_, paddedColumns(kernel_) / kRowSharers),
        [&](Index turn, RunningRows &running) {
          std::optional<Workgroup::Renewal> renewal;
          if (schedule_.recomputesAddresses)
            renewal.emplace(workgroup_);
          Values logits = logitsOf(products_->score(turn), blocks, turn, shown);
          mix(turn, logits, running);
        });
    Workgroup::Renewal renewal(workgroup_);
    products_->end();
    for (int64_t own = 0; own < ownRows_; ++own)
      leaveRow(rowOf(own), rows[own], kRowSharers);
    return rows;
  }

  void leavePiece(const RunningRows &rows, int64_t number) override {
    int64_t ownColumns = pieceColumns / kRowSharers;
    for (int64_t own = 0; own < ownRows_; ++own) {
      ArrayRef<Value> mixture =
          ArrayRef(rows[own].mixture).drop_front(number * ownColumns).take_front(ownColumns);
      for (int64_t column = 0; column < std::ssize(mixture); ++column)
        builder_.store(piece, placeOf(rowOf(own), firstOf(column) + withinFragment(column)),
                       mixture[column]);
    }
  }

private:
  Index rowOf(int64_t own) const {
    return (floorDiv(workgroup_.thread(), kWarpThreads) * ownRows_ + own) * 8 +
           floorDiv(mod(workgroup_.thread(), kWarpThreads), kRowSharers);
  }

  /// The first column of the fragment of a thread's own column, and how far that is from it.
  Index firstOf(int64_t own) const { return space_.constant(own / 2 * kFragmentColumns); }
  Index withinFragment(int64_t own) const {
    return mod(workgroup_.thread(), kRowSharers) * 2 + own % 2;
  }

  /// Where the sum of a thread's own row and column is among `count`.
  int64_t numberOf(int64_t row, int64_t column, size_t count) const {
    int64_t inFragmentRow = 2 * static_cast<int64_t>(count) / ownRows_;
    return row / 2 * inFragmentRow + column / 2 * kSumsInFragment + row % 2 * 2 + column % 2;
  }

  Values logitsOf(ValueRange scores, Index firstKey, BlockKind kind) {
    // Otherwise the index or the address of each score would be kept from turn to turn.
    std::optional<Workgroup::Renewal> renewal;
    bool usesKeys = kind == BlockKind::Any || kernel_.loadsByKey() > 0 ||
                    (kind == BlockKind::Whole && kernel_.masking());
    if (usesKeys && !schedule_.recomputesAddresses)
      renewal.emplace(workgroup_);

    auto keyOf = [&](int64_t own) { return firstOf(own) + products_->keyOf(withinFragment(own)); };
    int64_t length = (keyOf(1) - keyOf(0)).is(1) ? 2 : 1;
    Values logits(scores);
    for (int64_t column = 0; column < schedule_.keys / kRowSharers; column += length) {
      for (int64_t row = 0; row < ownRows_; ++row) {
        int64_t first = numberOf(row, column, logits.size());
        llvm::copy(
            tile_.logitsOf(scores.slice(first, length), rowOf(row), firstKey, keyOf(column), kind),
            logits.begin() + first);
      }
    }
    return logits;
  }

  /// Most blocks need no test for the last key, and many no mask.
  Values logitsOf(ValueRange scores, BlockRange blocks, Index turn, BlockRange shown) {
    Index firstKey = tile_.firstKeyOf(blocks, turn);
    Index keys = kernel_.keyCount();
    auto as = [&](BlockKind kind) {
      return [=, this] { return logitsOf(scores, firstKey, kind); };
    };
    if (keys.constant().value_or(INT64_MAX) < schedule_.keys)
      return as(BlockKind::Any)();

    bool hasEdge = !mod(keys, schedule_.keys).is(0);
    auto isWhole = [&] { return builder_.isLess(firstKey + (schedule_.keys - 1), keys); };
    if (shown.count.is(0))
      return hasEdge ? builder_.branch(isWhole(), as(BlockKind::Whole), as(BlockKind::Any))
                     : as(BlockKind::Whole)();

    Value distance = builder_.valueOf(blocks.first + turn - shown.first);
    Value isShown = arith::CmpIOp::create(builder_, arith::CmpIPredicate::ult, distance,
                                          builder_.valueOf(shown.count));
    return builder_.branch(arith::AndIOp::create(builder_, isWhole(), isShown),
                           as(BlockKind::Shown), as(BlockKind::Any));
  }

  Values rowAmong(ValueRange fragments, int64_t row) const {
    Values own;
    for (int64_t column = 0; column < std::ssize(fragments) / ownRows_; ++column)
      own.push_back(fragments[numberOf(row, column, fragments.size())]);
    return own;
  }

  void setRowAmong(Values &fragments, int64_t row, ValueRange own) const {
    for (int64_t column = 0; column < std::ssize(own); ++column)
      fragments[numberOf(row, column, fragments.size())] = own[column];
  }

  void mix(Index turn, ValueRange logits, RunningRows &rows) {
    Values weights(logits.size());
    Values mixtures(ownRows_ * rows.front().mixture.size());
    for (int64_t row = 0; row < ownRows_; ++row) {
      setRowAmong(weights, row, totals_.weigh(rows[row], rowAmong(logits, row), kRowSharers));
      setRowAmong(mixtures, row, rows[row].mixture);
    }
    mixtures = products_->mix(turn, weights, mixtures);
    for (int64_t row = 0; row < ownRows_; ++row)
      rows[row].mixture = rowAmong(mixtures, row);
  }

  std::unique_ptr<FragmentProducts> products_;
  int64_t ownRows_;
};

} // namespace

std::unique_ptr<KeyWalk> makeFragmentWalk(const AttentionTile &tile, const RunningTotals &totals) {
  return std::make_unique<FragmentWalk>(tile, totals);
}

} // namespace tegula::gpu
