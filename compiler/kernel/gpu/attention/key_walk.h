// A way to take blocks of keys into the running totals of a tile's queries.
//
// Each way keeps the totals in registers, as suits it. In the end all leave them in shared memory
// in one form, the mixtures a *piece* of their columns at a time.
#pragma once

#include "compiler/kernel/gpu/attention/running_totals.h"

#include <memory>

namespace tegula::gpu {

class KeyWalk {
public:
  KeyWalk(const KeyWalk &) = delete;
  KeyWalk &operator=(const KeyWalk &) = delete;
  virtual ~KeyWalk() = default;

  /// Fills `largests` and `sums`, and gives what this thread has for `leavePiece`. No select hides
  /// a key of `shown`, whose count is 0 if nothing is known. All threads must make each call.
  virtual RunningRows take(BlockRange blocks, BlockRange shown) = 0;
  /// Fills `piece` with the columns from `number * pieceColumns`. It is called between barriers.
  virtual void leavePiece(const RunningRows &rows, int64_t number) = 0;

  Index placeOf(Index row, Index column) const { return row * pieceStride + column; }

  /// These have an element for each row of the tile.
  Buffer largests;
  Buffer sums;
  Buffer piece;
  int64_t pieceColumns = kPieceColumns;
  int64_t pieceStride = kPieceStride;

protected:
  KeyWalk(const AttentionTile &tile, const RunningTotals &totals)
      : largests(tile.workgroup.shared(tile.kernel.type(), tile.schedule.queries)),
        sums(tile.workgroup.shared(tile.kernel.type(), tile.schedule.queries)), tile_(tile),
        kernel_(tile.kernel), schedule_(tile.schedule), totals_(totals), workgroup_(tile.workgroup),
        builder_(workgroup_.builder()), space_(builder_.space()) {}

  /// For a row whose sum is spread over so many neighbouring threads.
  void leaveRow(Index row, const RunningRow &totals, int64_t sharers) {
    mlir::Value sum = totals_.sumAmong(sharers, totals.sum);
    workgroup_.ifBelow(mod(workgroup_.thread(), sharers), space_.constant(1), [&](Index) {
      builder_.store(largests, row, totals.largest);
      builder_.store(sums, row, sum);
    });
  }

  const AttentionTile &tile_;
  const SoftmaxKernel &kernel_;
  const SoftmaxSchedule &schedule_;
  const RunningTotals &totals_;
  Workgroup &workgroup_;
  VectorBuilder &builder_;
  IndexSpace &space_;
};

// Make them before `Emitter::forEachTile`.
std::unique_ptr<KeyWalk> makeBlockWalk(const AttentionTile &tile, const RunningTotals &totals);
std::unique_ptr<KeyWalk> makeFragmentWalk(const AttentionTile &tile, const RunningTotals &totals);
/// It has one piece, of all columns.
std::unique_ptr<KeyWalk> makeTeamWalk(const AttentionTile &tile, const RunningTotals &totals);

} // namespace tegula::gpu
