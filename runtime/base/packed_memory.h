// Many buffers that live equally long, in few blocks.
//
// On the host that wastes no huge page on any one of them. A GPU's driver limits both the number of
// blocks and the size of each.
#pragma once

#include "runtime/base/memory.h"

#include <vector>

namespace tegula::runtime {

struct PackedMemory {
  /// Each buffer starts at a multiple of `format::kBufferAlignment`. A null `heap` is the host.
  static Result<PackedMemory> allocate(std::span<const uint64_t> sizes, Heap *heap);

  std::vector<Memory> blocks;
  std::vector<std::span<std::byte>> buffers;
};

} // namespace tegula::runtime
