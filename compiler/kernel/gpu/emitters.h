// The emitters for GPUs: one for each KernelKind. A tile is a workgroup.
#pragma once

#include "compiler/kernel/emitter.h"

namespace tegula::gpu {

void emitMap(Emitter &emitter);
void emitUpdate(Emitter &emitter);
void emitRow(Emitter &emitter);
void emitContraction(Emitter &emitter);
void emitAttention(Emitter &emitter);
void emitScatter(Emitter &emitter);
void emitSort(Emitter &emitter);
void emitScan(Emitter &emitter);

// What several of those come down to.

/// Gives each position among `sizes` to one thread. Neighbours in row-major order get neighbours.
void forEachElement(Emitter &emitter, llvm::ArrayRef<Index> sizes,
                    llvm::function_ref<void(llvm::ArrayRef<Index>)> body);

/// Gives each result of the seed, a reducer, to a team of threads. If the reduction is too
/// short to share, this does nothing and says so.
bool emitSharedReduction(Emitter &emitter);

/// Emits a map that reads across its stores, if it is one, by turning squares in shared memory.
bool emitTransposingMap(Emitter &emitter, const Placement &placement);

} // namespace tegula::gpu
