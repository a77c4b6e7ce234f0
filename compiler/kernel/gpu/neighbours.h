// Several neighbouring elements for one thread.
//
// A GPU reaches its memory's full rate only if each thread moves 16 bytes at once. Kernels stay
// scalar all the same: every buffer is aligned to that (gpu_abi.h), so a back end can merge
// accesses of neighbours that stand side by side. Hence all loads come first here, and all stores
// last.
#pragma once

#include "compiler/kernel/emitter.h"
#include "compiler/schedule/gpu/neighbours.h"

namespace tegula::gpu {

/// Of the ops that make the kernel's results, leaving out `given` and all that it reads.
NeighbourFacts neighbourFacts(Emitter &emitter, mlir::Value given = nullptr);

/// Whether each of those accesses is the same in all lanes, or is of `lanes` aligned neighbours.
bool areAlignedRuns(const AccessFinder &finder, int64_t lanes);

/// Stores the kernel's results at each of `outers`. If there are `seeds`, they are the elements of
/// the seed's only result there.
void storeNeighbours(Emitter &emitter, const Placement &placement, llvm::ArrayRef<Position> outers,
                     mlir::ValueRange seeds = {});

} // namespace tegula::gpu
