// Kernels that scatter.
//
// Updates that land on one element must be applied in order. Two updates that differ in a parallel
// dimension never do, so only those dimensions are spread over tiles and lanes, and each tile walks
// all the others in order. That takes no atomics, and gives the same bits on any number of threads.
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/lines.h"
#include "compiler/kernel/scatter_update.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

/// A guess, as for the map emitter.
constexpr int64_t kTileUpdates = int64_t{16} * 1024;
/// A tile takes at least this much of each window, so that tiles seldom share a cache line.
constexpr int64_t kFewestTileColumns = 128;
constexpr int64_t kAssumedSize = 256;

/// The dimensions of the updates, by the loop that walks them.
struct ScatterLoops {
  SmallVector<unsigned> rows;
  SmallVector<unsigned> ordered;
  /// The innermost dimension of more than one element, if it is parallel.
  SmallVector<unsigned> columns;
};

ScatterLoops chooseLoops(tg::ScatterOp scatter, ArrayRef<Index> sizes) {
  ScatterLoops loops;
  for (auto [dimension, size] : llvm::enumerate(sizes)) {
    bool isInnermost =
        llvm::all_of(sizes.drop_front(dimension + 1), [](Index later) { return later.is(1); });
    if (size.is(1) || !llvm::is_contained(scatter.getParallelDimensions(), dimension))
      loops.ordered.push_back(dimension);
    else
      (isInnermost ? loops.columns : loops.rows).push_back(dimension);
  }
  return loops;
}

class ScatterEmitter {
public:
  explicit ScatterEmitter(Emitter &emitter)
      : emitter_(emitter), builder_(emitter.builder()), generator_(emitter.generator()),
        scatter_(cast<tg::ScatterOp>(emitter.seed())),
        sizes_(tensorSizes(emitter.space(), scatter_.getUpdates().front())),
        loops_(chooseLoops(scatter_, sizes_)), update_(sizes_.size()) {}

  void emit() {
    Index rows = countOf(loops_.rows);
    Index columns = countOf(loops_.columns);
    builder_.setWidth(widthFor(emitter_, columns));

    auto estimate = [](Index count) {
      return std::max<int64_t>(count.constant().value_or(kAssumedSize), 1);
    };
    int64_t parallelUpdates =
        std::max<int64_t>(kTileUpdates / estimate(countOf(loops_.ordered)), 1);
    int64_t tileColumns = std::max<int64_t>(llvm::bit_floor<uint64_t>(parallelUpdates),
                                            std::max(kFewestTileColumns, builder_.width()));
    int64_t tileRows = std::max<int64_t>(parallelUpdates / estimate(columns), 1);

    emitter_.forEachTile({ceilDiv(rows, tileRows), ceilDiv(columns, tileColumns)},
                         [&](Position tile) {
                           VectorBuilder::Span rowSpan = blockOf(rows, tileRows, tile[0]);
                           builder_.loop(rowSpan.count, [&](Index step) {
                             moveTo(loops_.rows, bounded(rowSpan.begin + step, rows));
                             walkInOrder(loops_.ordered, blockOf(columns, tileColumns, tile[1]));
                           });
                         });
  }

private:
  Index countOf(ArrayRef<unsigned> dimensions) {
    return product(emitter_.space(), pick(sizes_, dimensions));
  }

  void moveTo(ArrayRef<unsigned> dimensions, Index offset) {
    assign(update_, dimensions, delinearize(offset, pick(sizes_, dimensions)));
  }

  void walkInOrder(ArrayRef<unsigned> remaining, VectorBuilder::Span columns) {
    if (remaining.empty()) {
      builder_.vectorLoop(columns, [&](Index column) {
        moveTo(loops_.columns, column);
        applyUpdate(generator_, scatter_, update_);
      });
      return;
    }
    builder_.loop(sizes_[remaining.front()], [&](Index index) {
      update_[remaining.front()] = index;
      walkInOrder(remaining.drop_front(), columns);
    });
  }

  Emitter &emitter_;
  VectorBuilder &builder_;
  ElementGenerator &generator_;
  tg::ScatterOp scatter_;
  Position sizes_;
  ScatterLoops loops_;
  /// The position of the current update.
  Position update_;
};

} // namespace

void emitScatter(Emitter &emitter) {
  ScatterEmitter(emitter).emit();
}

} // namespace tegula::cpu
