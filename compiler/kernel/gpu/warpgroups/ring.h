// A ring of stages in shared memory, which some threads fill while others read earlier ones.
//
// Each use of a stage is a *turn*, and turns are numbered through the whole kernel. A stage has two
// gates (warpgroup_ops.td): one opens when it is full, and one when all its readers are done. No
// thread waits for any but those that it needs.
#pragma once

#include "compiler/kernel/gpu/workgroup.h"

namespace tegula::gpu {

class Ring {
public:
  /// Its gates take `sizeBytes` of the workgroup's pool.
  Ring(Workgroup &workgroup, int64_t stages, int64_t offsetBytes);
  static int64_t sizeBytes(int64_t stages) { return 2 * stages * int64_t{sizeof(uint64_t)}; }

  /// All threads call it, and a barrier must follow. `fillers` is a number of threads.
  void initialize(mlir::Value fillers, int64_t readingWarps);
  /// All threads call it after a barrier, if its gates' memory is to be used again.
  void destroy();

  Index stageOf(Index turn) const { return mod(turn, stages_); }

  void awaitEmpty(Index turn);
  /// Each filler calls one of these: before it starts copies, or with its warp after their stores.
  void announceCopies(Index turn, int64_t bytes);
  void announceStores(Index turn);
  void copyBox(Index turn, mlir::Value map, llvm::ArrayRef<Index> coordinates, Buffer to,
               Index offset);

  void awaitFull(Index turn);
  /// Each reading warp calls it, once its products of that turn have been awaited.
  void release(Index turn, mlir::Value condition = nullptr);

private:
  mlir::Value fullGate(Index turn) const { return builder_.valueOf(stageOf(turn)); }
  mlir::Value emptyGate(Index turn) const { return builder_.valueOf(stageOf(turn) + stages_); }
  mlir::Value parityOf(Index turn) const {
    return builder_.valueOf(mod(floorDiv(turn, stages_), 2));
  }

  Workgroup &workgroup_;
  VectorBuilder &builder_;
  int64_t stages_;
  mlir::Value gates_;
};

} // namespace tegula::gpu
