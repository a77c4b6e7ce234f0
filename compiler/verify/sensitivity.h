// Measures how far rounding can move a program's results, where the bounds say nothing.
//
// The reference's bounds take all errors as independent. Those of a softmax or a norm largely
// cancel, so each layer overstates them, and after thirty layers they allow anything. An experiment
// does not: run the program with every op's result moved at random by the whole of that op's own
// bound, and see how far the results go. It runs twice, with opposite moves, so that a decision
// near a tie is tried on both sides.
#pragma once

#include "compiler/verify/comparison.h"
#include "compiler/verify/reference/interpreter.h"

namespace tegula::verify {

/// Runs the program under a filter.
using FilteredRun = llvm::function_ref<runtime::Result<Tensors>(reference::Interpreter::Filter)>;

/// `results`, each with the lesser of its bound and its measured error. As they are, if the
/// experiment fails.
Tensors withMeasuredErrors(const Tensors &results, FilteredRun run);

/// `results`, each with an error of at most that of its counterpart in `others`.
Tensors withErrorsWithin(const Tensors &results, const Tensors &others);

} // namespace tegula::verify
