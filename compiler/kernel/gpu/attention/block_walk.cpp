// A running softmax from blocks of products (tile_product.h), for any type and any GPU.
//
// How a product spreads its sums over the threads is its own affair, so they go through shared
// memory to the teams, each of which keeps the totals of a few queries. One buffer holds in turn
// the scores, the weights, and each piece of their product with the values.
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/attention/key_walk.h"
#include "compiler/schedule/gpu/neighbours.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

class BlockWalk final : public KeyWalk {
public:
  BlockWalk(const AttentionTile &tile, const RunningTotals &totals)
      : KeyWalk(tile, totals),
        scoring_(TileProduct::create(workgroup_, kernel_.scoring(), schedule_.scoring)),
        mixing_(TileProduct::create(workgroup_, kernel_.mixing(), schedule_.mixing)),
        teams_(schedule_.threads / schedule_.members),
        member_(mod(workgroup_.thread(), schedule_.members)) {
    pieceColumns = schedule_.mixing.columns;
    pieceStride = std::max(schedule_.keys, pieceColumns) + schedule_.members;
    piece = workgroup_.shared(kernel_.type(), schedule_.queries * pieceStride);
  }

  RunningRows take(BlockRange blocks, BlockRange) override {
    RunningRows rows = totals_.empty(schedule_.queries / teams_, pieceCount() * ownColumns());
    rows = totals_.loop(blocks.count, 1, rows, [&](Index turn, RunningRows &running) {
      Index firstKey = tile_.firstKeyOf(blocks, turn);
      deal(*scoring_, scoring_->accumulate(scoring_->zeros(), kernel_.queriesAndKeys(tile_.batch),
                                           tile_.firstQuery, firstKey));
      for (auto [number, row] : llvm::enumerate(running))
        weigh(rowOf(number), firstKey, row);
      workgroup_.barrier();
      mix(firstKey, running);
    });
    for (auto [number, row] : llvm::enumerate(rows))
      leaveRow(rowOf(number), row, schedule_.members);
    return rows;
  }

  void leavePiece(const RunningRows &rows, int64_t number) override {
    for (auto [own, row] : llvm::enumerate(rows))
      for (int64_t column = 0; column < ownColumns(); ++column)
        builder_.store(piece, placeOf(rowOf(own), columnOf(column)),
                       row.mixture[number * ownColumns() + column]);
  }

private:
  int64_t pieceCount() const { return llvm::divideCeilSigned(kernel_.columns(), pieceColumns); }
  int64_t ownColumns() const { return pieceColumns / schedule_.members; }
  Index columnOf(int64_t own) const { return member_ + own * schedule_.members; }

  Index rowOf(size_t own) const {
    return floorDiv(workgroup_.thread(), schedule_.members) + static_cast<int64_t>(own) * teams_;
  }

  void deal(TileProduct &product, ValueRange products) {
    workgroup_.barrier();
    product.forEachSum(products, [&](Index row, Index column, Value sum) {
      builder_.store(piece, placeOf(row, column), sum);
    });
    workgroup_.barrier();
  }

  /// A member takes runs of neighbouring keys, so that it reads a bias or a mask in wide loads.
  void weigh(Index row, Index firstKey, RunningRow &running) {
    int64_t count = schedule_.keys / schedule_.members;
    int64_t length = std::min(count, kAccessBytes / elementSizeBytes(kernel_.type()));
    auto keyOf = [&](int64_t own) { return columnOf(own / length) * length + own % length; };

    Values logits;
    for (int64_t first = 0; first < count; first += length) {
      Values scores;
      for (int64_t own = first; own < first + length; ++own)
        scores.push_back(builder_.load(piece, placeOf(row, keyOf(own))));
      logits.append(tile_.logitsOf(scores, row, firstKey, keyOf(first)));
    }
    for (auto [own, weight] : llvm::enumerate(totals_.weigh(running, logits, schedule_.members)))
      builder_.store(piece, placeOf(row, keyOf(static_cast<int64_t>(own))), weight);
  }

  void mix(Index firstKey, RunningRows &rows) {
    Factors factors = factorsOf(kernel_.emitter(), kernel_.mixing(), tile_.batch, firstKey,
                                min(kernel_.keyCount() - firstKey, schedule_.keys));
    auto weight = [&](Index row, Index key) { return builder_.load(piece, placeOf(row, key)); };
    factors.left = {space_.constant(schedule_.queries), weight,
                    [](Index, Index) { return Access(); }};

    SmallVector<Values> products;
    for (int64_t number = 0; number < pieceCount(); ++number)
      products.push_back(mixing_->accumulate(mixing_->zeros(), factors, space_.constant(0),
                                             space_.constant(number * pieceColumns)));
    for (int64_t number = 0; number < pieceCount(); ++number) {
      deal(*mixing_, products[number]);
      for (auto [own, row] : llvm::enumerate(rows)) {
        for (int64_t column = 0; column < ownColumns(); ++column) {
          Value &mixture = row.mixture[number * ownColumns() + column];
          Value added = builder_.load(piece, placeOf(rowOf(own), columnOf(column)));
          mixture = arith::AddFOp::create(builder_, mixture, added);
        }
      }
    }
  }

  std::unique_ptr<TileProduct> scoring_;
  std::unique_ptr<TileProduct> mixing_;
  int64_t teams_;
  Index member_;
};

} // namespace

std::unique_ptr<KeyWalk> makeBlockWalk(const AttentionTile &tile, const RunningTotals &totals) {
  return std::make_unique<BlockWalk>(tile, totals);
}

} // namespace tegula::gpu
