// Kernels around a sum of products: matmuls and convolutions. A tile is one block of the result.
#include "compiler/kernel/cpu/block_product.h"
#include "compiler/kernel/cpu/emitters.h"

using namespace mlir;

namespace tegula::cpu {

void emitContraction(Emitter &emitter) {
  auto generic = cast<linalg::GenericOp>(emitter.seed());
  Placement placement = emitter.placeOps();
  Product product = productOf(emitter.space(), generic, *matchContraction(generic));
  BlockProduct block(emitter, product);

  int64_t blockRows = block.schedule().blockRows;
  int64_t blockColumns = block.schedule().blockColumns;
  Position grid{product.batches, ceilDiv(product.rows, blockRows),
                ceilDiv(product.columns, blockColumns)};
  bool isByRows = block.schedule().isByRows;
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
