// The schedules for CPUs: one for each KernelKind. A tile is what one thread claims.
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

} // namespace tegula::cpu
