// Loads of up to 16 bytes, for a thread that needs several neighbouring elements.
//
// The emitter lists the addresses that it is about to ask the element generator for. Those that lie
// side by side, from an offset that is provably a multiple of their number, are loaded together and
// handed to the generator, which then finds them. So any layout and any decoder is served alike.
// The buffers themselves are always aligned (format/gpu_abi.h).
#pragma once

#include "compiler/kernel/accesses.h"

namespace tegula::gpu {

constexpr int64_t kWidestLoadBytes = 16;

/// Elements that one load can bring. They are at least two.
struct Stretch {
  Access first;
  int64_t count = 0;
};

llvm::SmallVector<Stretch> findStretches(llvm::ArrayRef<Access> accesses);

/// Does those loads now, and has the generator use them until the current scope ends.
void loadAhead(ElementGenerator &generator, const AccessFinder &finder);

/// Integers that have 32 bits together, as one, with the first lowest. It costs nothing if they
/// were loaded so.
mlir::Value joinIntoWord(VectorBuilder &builder, mlir::ValueRange elements);

} // namespace tegula::gpu
