// The two products of attention on Hopper's warpgroups.
//
// Queries stay in shared memory, and keys and values each go through a ring. The first thread asks
// the copy engine for a block one turn before it is needed. No barrier holds two warpgroups
// together, so one can weigh its scores while the other has the tensor cores. The weights are a
// left factor in registers.
#pragma once

#include "compiler/kernel/gpu/attention/fragment_products.h"

namespace tegula::gpu {

/// Whether the copy engine can reach the queries, the keys and the values.
bool canMapAttention(const SoftmaxKernel &kernel);

/// Only if it can. Make it before `Emitter::forEachTile`.
std::unique_ptr<FragmentProducts> makeWarpgroupProducts(const AttentionTile &tile);

} // namespace tegula::gpu
