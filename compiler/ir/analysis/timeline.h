// What a planned function holds in memory, step by step.
//
// A step is an op that touches memory: a launch, a copy, a fill, a load or an end of an exchange.
// The body of a loop counts once. The budget reads this to learn what to slice, and `inspect` shows
// it.
#pragma once

#include "compiler/ir/analysis/size_bounds.h"

#include <string>
#include <vector>

namespace tegula {

struct Timeline {
  struct Tensor {
    /// A `tg.transient` or a `tg.allocate`.
    mlir::Operation *reservation = nullptr;
    int64_t sizeBytes = 0;
    /// The steps between which it is live, both included, as in live_ranges.h.
    size_t first = 0;
    size_t last = 0;
    /// In order, and never none.
    llvm::SmallVector<size_t, 2> uses;
  };

  /// The sum of what is live, for each step.
  std::vector<int64_t> liveBytes() const;
  /// Largest first.
  llvm::SmallVector<const Tensor *> liveAt(size_t step) const;
  /// The first at which most is live, or 0 if there are none.
  size_t peakStep() const;

  std::vector<mlir::Operation *> steps;
  /// Without the allocations whose sizes have no bound.
  std::vector<Tensor> tensors;
};

Timeline timelineOf(mlir::func::FuncOp function, const SizeBounds &bounds);

/// What the user called the op there, and where: "jit(forward)/dot_general at model.py:88".
std::string userNameAt(mlir::Location location);

} // namespace tegula
