// A matmul on Hopper's warpgroups.
//
// A workgroup has one *producer* warpgroup, which fills a ring with slices of both matrices, and
// one or two *consumers*, each of which multiplies 64 rows of the block. One thread of the producer
// does all its work through the copy engine, so it gives its registers to the consumers. A consumer
// starts the products of a slice before those of the last are done, so tensor cores never rest.
//
// There is one workgroup for each multiprocessor, and it goes from block to block. So the next
// block's slices arrive during an epilogue.
#pragma once

#include "compiler/kernel/product.h"

namespace tegula::gpu {

/// If the machine has no warpgroups, or its copy engine cannot reach a matrix, this does nothing
/// and says so.
bool emitWarpgroupContraction(Emitter &emitter, const Product &product, const Placement &epilogue);

} // namespace tegula::gpu
