// A chain: the ops of a block that can run together, one slice of an axis at a time.
//
// From one op, the axis is followed to producers and readers as far as it goes. Somewhere a reader
// needs the whole of a tensor, as attention needs all keys for each query. That reader must wait
// for the end of the loop, so such reads divide the ops into stages, each op in the latest that it
// can be in. The chain is the stage of the first op. Along the batch it is often the whole model.
//
// Broadcasts, masks and views of weights are in no chain. They are *recomputed* in every loop that
// reads them, since fusion stays within a block and would otherwise write them out in full.
#pragma once

#include "compiler/graph/slice/slice_axes.h"
#include "compiler/ir/analysis/size_bounds.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

namespace tegula {

struct Chain {
  /// Each op with its cut, in program order. All cuts have the same count.
  llvm::MapVector<mlir::Operation *, Axis> cuts;
  /// The tensors of the block that it reads, and those that it makes for others.
  llvm::SetVector<mlir::Value> inputs;
  llvm::SetVector<mlir::Value> outputs;

  Index count() const { return cuts.front().second.count; }
};

/// The bytes of a tensor at its largest. 0 for a scalar, or where there is no bound.
int64_t largestBytesOf(mlir::Value value, const SizeBounds &bounds);

/// Good until the block changes.
class ChainFinder {
public:
  /// With `recomputesTransposes`, what a loop takes and gives keeps the layout that it was made in.
  ChainFinder(mlir::Block &block, const SizeBounds &bounds, bool recomputesTransposes = false);

  AxisTracker &tracker() { return tracker_; }
  mlir::Block &block() const { return block_; }
  bool isRecomputed(mlir::Operation *op) const { return recomputed_.contains(op); }

  /// Has all chains go around `op`.
  void keepWhole(mlir::Operation *op) { whole_.insert(op); }

  /// Empty if `seed` cannot be cut that way.
  Chain chainThrough(mlir::Operation *seed, Axis cut);

private:
  using Cuts = llvm::MapVector<mlir::Operation *, Axis>;
  using VisitSource = llvm::function_ref<void(mlir::OpResult, OptionalAxis)>;

  /// Visits the stored values of the block that `op` reads, seen through recomputed ops.
  void forEachSource(mlir::Operation *op, OptionalAxis cut, VisitSource visit);
  void followToReaders(mlir::Operation *op, Axis cut, Cuts &cuts);
  Cuts follow(mlir::Operation *seed, Axis cut);
  Cuts stageOf(mlir::Operation *seed, const Cuts &cuts);
  void stopAtEffects(mlir::Operation *seed, Cuts &cuts);

  mlir::Block &block_;
  AxisTracker tracker_;
  llvm::DenseSet<mlir::Operation *> recomputed_;
  llvm::DenseSet<mlir::Operation *> whole_;
};

/// The other ops, up to the chain's last, that need one of its results. In program order.
llvm::SetVector<mlir::Operation *>
dependentsWithin(const llvm::MapVector<mlir::Operation *, Axis> &cuts);

/// Replaces `chain` by an `scf.for` over slices of at most `sliceCount` of its axis. `willErase`
/// hears of each op that goes.
mlir::scf::ForOp sliceChain(const Chain &chain, int64_t sliceCount, ChainFinder &finder,
                            llvm::function_ref<void(mlir::Operation *)> willErase);

} // namespace tegula
