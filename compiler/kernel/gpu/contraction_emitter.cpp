// Kernels around a sum of products: matmuls and convolutions. A tile is one block of the result.
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/tile_product.h"

using namespace mlir;

namespace tegula::gpu {

void emitContraction(Emitter &emitter) {
  IndexSpace &space = emitter.space();
  auto generic = cast<linalg::GenericOp>(emitter.seed());
  Product product = productOf(space, generic, *matchContraction(generic));
  std::optional<BlockSchedule> schedule =
      scheduleContraction(emitter.machine(), blockFacts(product));
  if (!schedule)
    return gpu::emitMap(emitter);

  Placement epilogue = emitter.placeOps();
  Workgroup workgroup(emitter, kBlockThreads);
  BlockSchedule shape = emitter.follow(*schedule);
  std::unique_ptr<TileProduct> block = TileProduct::create(workgroup, product, shape);

  Position grid{product.batches, ceilDiv(product.rows, shape.rows),
                ceilDiv(product.columns, shape.columns)};
  emitter.forEachTile(grid, [&](Position tile) {
    Index firstRow = tile[1] * shape.rows;
    Index firstColumn = tile[2] * shape.columns;
    Factors factors = factorsOf(emitter, product, tile[0], space.constant(0),
                                tegula::product(space, product.depthSizes));
    Values sums = block->accumulate(block->zeros(), factors, firstRow, firstColumn);
    block->forEachSum(sums, [&](Index row, Index column, Value sum) {
      finishSum(workgroup, product, epilogue, tile[0], firstRow + row, firstColumn + column, sum);
    });
  });
}

} // namespace tegula::gpu
