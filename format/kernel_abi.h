// How the runtime calls a kernel on a CPU.
//
// A launch cuts its work into tiles, which may run in any order and at the same time. Workers claim
// ranges of tiles and call the kernel once for each range, with the platform's C convention.
//
// The runtime promises:
// - `arguments` has 64 bits for each operand of the launch: a scalar's value or a buffer's address.
// - A buffer is aligned to its element type (to a component, if that is complex). Constants, state,
//   the arena and allocations start at multiples of 64 bytes; arguments and results need not.
// - `scratch` is private to the worker, 64-byte aligned and as large as the launch asked. Its
//   content is undefined at the start of each call.
// - `firstTile < endTile`. A launch of no tiles makes no call.
// - Rounding is to nearest, denormals are kept, and floating-point exceptions are masked.
//
// The kernel promises:
// - It never reads or writes past the end of a buffer, not even by a partial vector.
// - It calls nothing outside its own image and stays within `kKernelStackBytes` of stack.
// - Its results do not depend on how the tiles are grouped into calls.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tegula::format {

/// Returns 0. Any other value stops the call and is reported as an internal error.
using KernelFunction = int32_t (*)(const uint64_t *arguments, int64_t firstTile, int64_t endTile,
                                   void *scratch);

constexpr size_t kBufferAlignment = 64;
constexpr size_t kKernelStackBytes = size_t{256} << 10;

static_assert(sizeof(void *) == sizeof(uint64_t), "an address must fill an argument");

} // namespace tegula::format
