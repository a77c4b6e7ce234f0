// When the transients of a host function hold something that is needed.
//
// Ops are numbered in program order, and an op with regions spans the steps of all that it holds.
// A transient is live from its first use to its last. A use under control flow that the transient
// was declared outside of counts for the whole of that control flow, since a loop comes back to it.
#pragma once

#include "compiler/ir/dialect/buffer_ops.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <cstdint>
#include <vector>

namespace tegula {

struct LiveRange {
  tg::TransientOp transient;
  /// Both are included.
  int64_t first = 0;
  int64_t last = 0;
};

/// One for each transient that has a use, in program order.
std::vector<LiveRange> liveRangesOf(mlir::func::FuncOp function);

} // namespace tegula
