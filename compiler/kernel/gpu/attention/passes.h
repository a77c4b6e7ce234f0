// Attention whose weights are no softmax.
#pragma once

#include "compiler/kernel/emitter.h"

namespace tegula::gpu {

void emitPasses(Emitter &emitter);

} // namespace tegula::gpu
