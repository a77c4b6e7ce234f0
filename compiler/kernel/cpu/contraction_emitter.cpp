// Kernels around a sum of products: matmuls and convolutions. A tile is one block of the result.
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/cpu/product/loop_nest.h"

using namespace mlir;

namespace tegula::cpu {

void emitContraction(Emitter &emitter) {
  auto generic = cast<linalg::GenericOp>(emitter.seed());
  Placement placement = emitter.placeOps();
  Product product = productOf(emitter.space(), generic, *matchContraction(generic));
  ProductPlan plan(emitter, product);
  ProductSchedule schedule = emitter.follow(plan.schedule);
  LoopNest block(plan);

  int64_t blockRows = schedule.blockRows;
  int64_t blockColumns = schedule.blockColumns;
  Position grid{product.batches, ceilDiv(product.rows, blockRows),
                ceilDiv(product.columns, blockColumns)};
  bool isByRows = schedule.isByRows;
  if (isByRows)
    std::swap(grid[0], grid[1]);
  emitter.forEachTile(grid, [&](Position tile) {
    if (isByRows)
      std::swap(tile[0], tile[1]);
    block.multiply(tile[0], blockOf(product.rows, blockRows, tile[1]),
                   blockOf(product.columns, blockColumns, tile[2]), &placement);
    block.finish();
  });
}

} // namespace tegula::cpu
