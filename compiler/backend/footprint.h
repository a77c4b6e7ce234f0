// How much memory a call needs, as far as that is known before it runs.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <cstdint>
#include <optional>

namespace tegula {

/// A size is missing where it depends on a dynamic dimension.
struct Footprint {
  int64_t arenaBytes = 0;
  /// The arena and all allocations.
  std::optional<int64_t> transientBytes;
  /// Those, the function's weights, arguments and results, all state, and one worker's scratch.
  std::optional<int64_t> peakBytes;
};

/// `function` is host code of the kernel form, and `residentBytes` are its weights and state.
Footprint footprintOf(mlir::func::FuncOp function, int64_t residentBytes);

} // namespace tegula
