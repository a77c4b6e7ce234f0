// How much memory a call needs, as far as that is known before it runs.
#pragma once

#include "compiler/backend/blob_table.h"
#include "compiler/ir/analysis/timeline.h"

#include <cstdint>
#include <optional>

namespace tegula {

/// A dynamic size counts at its bound. A sum is missing where one has none.
struct Footprint {
  int64_t arenaBytes = 0;
  /// The weights that the function uses, equal ones once, and all state.
  std::optional<int64_t> residentBytes = 0;
  /// A donated argument counts as its result.
  std::optional<int64_t> argumentBytes = 0;
  std::optional<int64_t> resultBytes = 0;
  /// The arena and all allocations.
  std::optional<int64_t> transientBytes = 0;
  /// For one worker.
  std::optional<int64_t> scratchBytes = 0;
  /// The sum of those five.
  std::optional<int64_t> peakBytes;
};

/// `function` is host code of the kernel form. Its weights are added to `blobs`.
Footprint footprintOf(mlir::func::FuncOp function, BlobTable &blobs);

/// The user's name for the op that makes `tensor`.
std::string nameOf(const Timeline::Tensor &tensor, const Timeline &timeline);

/// Fills in all that `program` says about memory. Fails if the function is over its budget.
mlir::LogicalResult describeMemory(mlir::func::FuncOp function, BlobTable &blobs,
                                   format::ProgramT &program);

} // namespace tegula
