// The two products of attention on NVIDIA's tensor cores, and the copies that feed them.
//
// Each warp has some neighbouring queries, in one or two fragments of rows (slices.h), and all keys
// of a block. Sums are listed by that fragment of rows, then by fragment of columns, and then as
// within a fragment. The mixtures have `paddedColumns`.
#pragma once

#include "compiler/kernel/gpu/attention/tile.h"

#include <memory>

namespace tegula::gpu {

inline int64_t paddedColumns(const SoftmaxKernel &kernel) {
  return llvm::divideCeilSigned(kernel.columns(), 16) * 16;
}

/// All threads make each call: `begin`, then `score` and `mix` for each turn in order, then `end`.
/// That may happen twice in a tile. Between `begin` and `end` the workgroup's pool is theirs.
class FragmentProducts {
public:
  FragmentProducts() = default;
  FragmentProducts(const FragmentProducts &) = delete;
  FragmentProducts &operator=(const FragmentProducts &) = delete;
  virtual ~FragmentProducts() = default;

  /// There may be no blocks. Other threads may still be using the pool.
  virtual void begin(BlockRange blocks) = 0;
  /// The tile's queries times the keys of a block. Past the last of either, sums may be anything.
  virtual Values score(Index turn) = 0;
  /// `mixtures`, plus `weights` times the values of that block. The weights are of f32, and lie as
  /// the scores did. Past the last key they are zero, and the values must be finite there.
  virtual Values mix(Index turn, mlir::ValueRange weights, mlir::ValueRange mixtures) = 0;
  /// After it and a barrier, nothing touches the pool any more.
  virtual void end() = 0;

  /// Which of the 8 keys of a fragment of scores is in that column.
  virtual Index keyOf(Index column) const { return column; }
};

/// With `mma`, fed by `cp.async`. Make it before `Emitter::forEachTile`.
std::unique_ptr<FragmentProducts> makeWarpProducts(const AttentionTile &tile);

} // namespace tegula::gpu
