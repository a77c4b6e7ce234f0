// Kernels around a sum of products: matmuls and convolutions. A tile is one block of the result.
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/tile_product.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

/// With so few rows or columns, a block would be mostly padding, and the time goes into reading the
/// other matrix once. Each result is then a reduction of its own.
constexpr int64_t kThinnestSide = 4;

/// Large blocks read least, but need enough of them to give every core of a large GPU one.
constexpr int64_t kLargeSide = 128;
constexpr int64_t kUsualSide = 64;
constexpr int64_t kFewestLargeBlocks = 128;

bool isThin(Index side) {
  return side.constant().value_or(kThinnestSide + 1) <= kThinnestSide;
}

int64_t largestSide(const Machine &machine, const Product &product) {
  Index blocks =
      product.batches * ceilDiv(product.rows, kLargeSide) * ceilDiv(product.columns, kLargeSide);
  // Only of NVIDIA's GPUs is it known that a thread has the registers for 64 sums.
  bool hasRegisters =
      machine.device == Device::Cuda && elementSizeBytes(product.left.factor.getType()) <= 4;
  return hasRegisters && blocks.constant().value_or(0) >= kFewestLargeBlocks ? kLargeSide
                                                                             : kUsualSide;
}

} // namespace

void emitContraction(Emitter &emitter) {
  IndexSpace &space = emitter.space();
  auto generic = cast<linalg::GenericOp>(emitter.seed());
  Product product = productOf(space, generic, *matchContraction(generic));
  if (isThin(product.rows) || isThin(product.columns))
    return gpu::emitMap(emitter);

  Placement epilogue = emitter.placeOps();
  Workgroup workgroup(emitter, kWorkgroupThreads);
  int64_t side = largestSide(emitter.machine(), product);
  std::unique_ptr<TileProduct> block = TileProduct::create(workgroup, product, {side, side});
  BlockShape shape = block->shape();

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
