// Kernels around a sum of products: matmuls and convolutions. A tile is one block of the result.
#include "compiler/kernel/gpu/direct_products.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/tile_product.h"
#include "compiler/kernel/gpu/warpgroups/contraction.h"
#include "compiler/schedule/gpu/contraction.h"

using namespace mlir;

namespace tegula::gpu {

void emitContraction(Emitter &emitter) {
  IndexSpace &space = emitter.space();
  auto generic = cast<linalg::GenericOp>(emitter.seed());
  Product product = productOf(space, generic, *matchContraction(generic));
  if (emitThinProduct(emitter, product) || emitGroupedProduct(emitter, product))
    return;
  BlockFacts facts = blockFacts(product);
  if (!fillsBlocks(facts))
    return gpu::emitMap(emitter);

  Placement epilogue = emitter.placeOps();
  if (emitWarpgroupContraction(emitter, product, epilogue))
    return;
  facts.neighbours = neighboursOfEpilogue(emitter, product, epilogue);
  auto [shape, bandRows] =
      emitter.follow(scheduleContraction(emitter.machine(), facts, emitter.kernel().getName()));
  Workgroup workgroup(emitter, kBlockThreads);
  std::unique_ptr<TileProduct> block = TileProduct::create(workgroup, product, shape);

  Position grid{product.batches, ceilDiv(product.rows, shape.rows * bandRows),
                ceilDiv(product.columns, shape.columns), space.constant(bandRows)};
  emitter.forEachTile(grid, [&](Position tile) {
    Index firstRow = (tile[1] * bandRows + tile[3]) * shape.rows;
    Index firstColumn = tile[2] * shape.columns;
    Factors factors = factorsOf(emitter, product, tile[0], space.constant(0),
                                tegula::product(space, product.depthSizes));
    Values sums = block->accumulate(block->zeros(), factors, firstRow, firstColumn);
    block->forEachRun(sums, [&](Index row, Index column, ValueRange run) {
      finishSums(workgroup, product, epilogue, tile[0], firstRow + row, firstColumn + column, run);
    });
  });
}

} // namespace tegula::gpu
