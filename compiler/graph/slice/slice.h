// Trades a large working set for a loop.
//
// Where too much is live, the ops around that step are run on one slice of a parallel dimension at
// a time. slice_axes.h follows such a dimension through the program, slice_chain.h finds the ops
// that can share a loop, and this part chooses among the chains and sizes their slices. It works
// from a real memory plan, because only that knows which tensors fusion never stores. What slicing
// will save is an estimate, so the driver plans again, and may then slice within the new loops.
#pragma once

#include "compiler/ir/analysis/timeline.h"

namespace tegula {

/// Tries to bring what is live in `function` down to `allowedBytes`, and says whether it changed
/// anything. `function` is in the graph form, and has been through `carrySizes`. `timeline` is
/// that of its plan, and `origins` has for each step the op that it came from, or null.
bool sliceToFit(mlir::func::FuncOp function, const Timeline &timeline,
                std::vector<mlir::Operation *> origins, int64_t allowedBytes);

} // namespace tegula
