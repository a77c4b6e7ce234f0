// Attention whose weights are no plain softmax. A tile keeps the scores of all keys, and the row
// passes run the program's own ops on them in its own order. So any arithmetic means just what it
// did, NaNs included.
#include "compiler/kernel/cpu/attention/tile.h"
#include "compiler/kernel/cpu/row_passes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

class WholeRows {
public:
  explicit WholeRows(AttentionTile &tile)
      : tile_(tile), builder_(tile.emitter().builder()), weights_(tile.scores.sums()),
        passes_(tile.emitter(), tile.attention().rows, tile.attention().weights.operand->get()),
        all_{builder_.space().constant(0), tile.scoring().columns, tile.scoring().columns} {}

  void emitTile() {
    visible_ = tile_.masking ? tile_.visiblePart(all_) : all_;
    hidden_ = {visible_.count, all_.size - visible_.count, all_.size};
    tile_.scores.multiply(tile_.batch, tile_.queries, visible_);

    builder_.setWidth(tile_.schedule.rowWidth);
    builder_.loop(tile_.queries.count, [&](Index step) { weighKeys(step); });
    tile_.mixed.multiply(tile_.batch, tile_.queries, tile_.allColumns(), &tile_.epilogue(),
                         tile_.masking ? keysToMix() : Span());
    tile_.mixed.finish();
  }

private:
  /// Turns one row of scores into weights.
  void weighKeys(Index step) {
    auto bindScore = [&](Index key, ArrayRef<Index>) {
      tile_.emitter().generator().bind(tile_.attention().scores->getResult(0),
                                       tile_.scores.element(tile_.queries.begin + step, key));
    };
    SmallVector<RowPasses::Stretch> stretches{{visible_, bindScore}};
    if (tile_.masking)
      stretches.push_back(
          {hidden_, [&](Index key, ArrayRef<Index>) { tile_.bindHidden(step, key); }});

    auto storeWeight = [&](unsigned, Index key, ArrayRef<Index>) {
      builder_.store(weights_.buffer, step * weights_.rowStride + key, tile_.weightAt(step, key));
    };
    passes_.emitRow(tile_.rowOf(step), storeWeight, stretches);
  }

  /// Hidden keys add nothing if their weights are zero and their values finite. Otherwise, as in a
  /// row that is hidden throughout, all keys are mixed.
  Span keysToMix() {
    builder_.setWidth(tile_.schedule.scores.registers.lanes);
    Value hasWeight = tile_.holdsAnywhere(tile_.queries.count, hidden_, [&](Index step, Index key) {
      Value weight = builder_.load(weights_.buffer, step * weights_.rowStride + key);
      return arith::CmpFOp::create(builder_, arith::CmpFPredicate::UNE, weight,
                                   builder_.zero(weight.getType()));
    });
    Value needsAll = arith::OrIOp::create(builder_, hasWeight, tile_.hasOddValue(hidden_));
    Value all = builder_.valueOf(all_.size);
    Value count =
        arith::SelectOp::create(builder_, needsAll, all, builder_.valueOf(visible_.count));
    return {all_.begin, tile_.asCount(count), all_.size};
  }

  AttentionTile &tile_;
  VectorBuilder &builder_;
  ScratchMatrix weights_;
  RowPasses passes_;
  Span all_;
  Span visible_;
  Span hidden_;
};

} // namespace

void emitWholeRows(AttentionTile &tile) {
  WholeRows rows(tile);
  const Product &scoring = tile.scoring();
  int64_t height = tile.schedule.blockQueries;
  tile.emitter().forEachTile({scoring.batches, ceilDiv(scoring.rows, height)}, [&](Position place) {
    tile.batch = place[0];
    tile.queries = blockOf(scoring.rows, height, place[1]);
    rows.emitTile();
  });
}

} // namespace tegula::cpu
