// Kernels around a sum of products: matmuls and convolutions.
//
// Tiles are numbered down the rows of a block and then across, so that a range of them is at most a
// part of one column of tiles, some whole ones, and a part of another. Each is done as one block.
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/cpu/product/loop_nest.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

/// The rows of `count` parts of `block`, from the part `first` on. Parts end where the register
/// tiles of the whole block do, so that those cover them too.
Span rowsOfParts(const ProductSchedule &schedule, Span block, Index first, Index count) {
  if (schedule.rowParts == 1)
    return block;
  int64_t height = schedule.registers.rows;
  Index tiles = ceilDiv(block.count, height);
  Index tall = max(block.count - tiles * (height - 1), 0);
  auto startOf = [&](Index part) {
    Index tile = floorDiv(tiles * part, schedule.rowParts);
    return min(tile * (height - 1) + min(tile, tall), block.count);
  };
  return {block.begin + startOf(first), startOf(first + count) - startOf(first), block.size};
}

} // namespace

void emitContraction(Emitter &emitter) {
  IndexSpace &space = emitter.space();
  VectorBuilder &builder = emitter.builder();
  auto generic = cast<linalg::GenericOp>(emitter.seed());
  Placement placement = emitter.placeOps();
  Product product = productOf(space, generic, *matchContraction(generic));
  ProductPlan plan(emitter, product);
  ProductSchedule schedule = emitter.follow(plan.schedule);
  LoopNest nest(plan);

  Index parts = space.constant(schedule.rowParts);
  Position grid{product.batches, ceilDiv(product.rows, schedule.blockRows),
                ceilDiv(product.columns, schedule.tileColumns), parts};
  if (schedule.isByRows)
    std::swap(grid[0], grid[1]);
  // As a plain counter, an index is known to lie within its limit.
  auto upTo = [&](Index limit, Index index) {
    return index.constant() ? index : space.counter(limit + 1, builder.valueOf(index));
  };

  emitter.forEachTileRange(grid, schedule.tilesInStrip(), [&](Position tile, Index left) {
    if (schedule.isByRows)
      std::swap(tile[0], tile[1]);
    Index most = space.constant(schedule.blockColumns / schedule.tileColumns);
    Index down = parts.is(1) ? parts : upTo(parts, min(parts - tile[3], left));
    Index whole = min(floorDiv(left, parts), grid[2] - tile[2]) * floorDiv(down, parts);
    Index across = most.is(1) ? most : upTo(most, max(min(whole, most), 1));

    Span rows =
        rowsOfParts(schedule, blockOf(product.rows, schedule.blockRows, tile[1]), tile[3], down);
    if (!parts.is(1)) {
      rows.begin = upTo(rows.size - 1, rows.begin);
      rows.count = upTo(space.constant(schedule.blockRows), rows.count);
    }
    Index firstColumn = tile[2] * schedule.tileColumns;
    Span columns{firstColumn, min(product.columns - firstColumn, across * schedule.tileColumns),
                 product.columns};

    builder.whenAny(parts.is(1) ? parts : rows.count, {}, [&] {
      nest.multiply(tile[0], rows, columns, &placement);
      nest.finish();
      return Values();
    });
    return down * across;
  });
}

} // namespace tegula::cpu
