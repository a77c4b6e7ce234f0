// The emitters for CPUs: one for each KernelKind. A tile is what one thread claims.
#pragma once

#include "compiler/kernel/emitter.h"

namespace tegula::cpu {

void emitMap(Emitter &emitter);
void emitUpdate(Emitter &emitter);
void emitRow(Emitter &emitter);
void emitContraction(Emitter &emitter);
void emitAttention(Emitter &emitter);
void emitScatter(Emitter &emitter);
void emitSort(Emitter &emitter);
void emitScan(Emitter &emitter);

// What several of those come down to.

LoopFacts loopFacts(const Emitter &emitter, Index rows, Index run, StaticSize steps = 1);

/// Follows `schedule` over a matrix, and runs `body` for each row of a tile, with its columns.
void forEachRow(Emitter &emitter, const LoopSchedule &schedule, Index rows, Index columns,
                llvm::function_ref<void(Index row, VectorBuilder::Span columns)> body);

/// The last dimension that is not of size 1, or 0.
size_t innermostDimension(llvm::ArrayRef<Index> sizes);

/// Emits a map that reads some operand across its rows, if it is one, by turning blocks of that.
bool emitTransposingMap(Emitter &emitter, const Placement &placement);

/// The same for a map whose seed reduces overlapping windows, by doing several of them at once.
bool emitWindowMap(Emitter &emitter, const Placement &placement);

} // namespace tegula::cpu
