// Keeps a microkernel from waiting for memory.
//
// The processor's own prefetchers start too late for a new strip of weights, which the first
// register tile wants all at once. So the innermost loop requests the next strip, a line or so in
// each round: a burst would fill the queue of misses and stall the multiply-adds. What the fused
// ops will touch is requested before each tile. Past the end of a matrix the requests name no
// address of it, which a prefetch does not mind. The left matrix needs none: it was just written,
// and is in a cache.
#pragma once

#include "compiler/kernel/cpu/product/block.h"

namespace tegula::cpu {

class Prefetcher {
public:
  /// For the register tile number `rowTile` of `strip`.
  Prefetcher(ProductBlock &block, const Strip &strip, Index rowTile);

  /// Called before the tile.
  void requestEpilogue(Index firstRow, int64_t height);
  /// Called in each round of the innermost loop.
  void requestRight(Index run, Index round);

  /// Under `Prefetch::Ahead`: as so many elements are read from that place of the strip.
  void requestAhead(Index column, Depth depth, int64_t elements);

  /// For a grouped product: as it reads the weights of `run`, or as it multiplies those
  /// that it has unpacked.
  void requestGroups(Index run);
  void requestNextGroups(Index run);

private:
  void requestSteps(Index run, Index round);
  llvm::SmallVector<std::pair<Access, int64_t>> streamsOf(Index run) const;
  void requestNextStrip(Index run, Index round);
  void requestStream(Index run, Index round);
  void request(const Access &start, int64_t elements);
  AccessFinder rightAt(Index column, Index run, Index step) const;

  ProductBlock &block_;
  const Strip &strip_;
  Index rowTile_;
  /// Where the next strip starts, in the whole matrix.
  Index nextColumn_;
  Depth nextDepth_;
};

} // namespace tegula::cpu
