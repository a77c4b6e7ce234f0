// Branches and loops on tensors whose shapes no type declares.
//
// The shapes come out of building the bodies. Where two branches disagree about a size it becomes
// dynamic. A loop is first built as though its state kept its shape, and is built again, with those
// sizes dynamic, if it turns out to change some.
#pragma once

#include "compiler/import/builder/tensor.h"

#include <optional>

namespace tegula::building {

/// Only the side that is taken runs, and for a constant condition only that one is built. A side
/// with a check that is known to be false fails the calls that take it.
Tensors chooseBetween(GraphBuilder &builder, Scalar condition, llvm::function_ref<Tensors()> ifTrue,
                      llvm::function_ref<Tensors()> ifFalse);
/// The same in two rounds, for results whose form depends on both sides. Each function takes the
/// side, and all sides are built before one is concluded.
Tensors buildBranches(GraphBuilder &builder, Scalar condition, llvm::function_ref<void(bool)> build,
                      llvm::function_ref<Tensors(bool)> conclude);

/// For distinct axes that only the running program may know: builds `body` for each set that they
/// could be, which it gets in ascending order.
Tensors forEachSetOfAxes(GraphBuilder &builder, llvm::ArrayRef<Size> axes, int64_t rank,
                         llvm::function_ref<Tensors(llvm::ArrayRef<int64_t>)> body);

/// Takes the number of the iteration and the state. Returns the next state, then any further
/// tensors, which are stacked along a new first axis.
using Step = llvm::function_ref<Tensors(Size, const Tensors &)>;

/// Returns the last state, then the stacks. Without a `count`, or with `isConditional`, the loop
/// also ends once the first tensor of the state, a boolean of rank 0, is false.
Tensors iterate(GraphBuilder &builder, std::optional<Size> count, const Tensors &state, Step step,
                bool isConditional = false);

} // namespace tegula::building
