// Looks through the ops that only move elements.
//
// A *view* is a reshape, a slice, or a generic that yields an input's element as it is, as a
// transpose and a broadcast do. The two halves of that last test serve any analysis that follows a
// value from body to body.
#pragma once

#include <mlir/IR/Value.h>

namespace tegula {

/// What the elementwise generic that makes `tensor` yields for it. Null for any other tensor.
mlir::Value yieldedFor(mlir::Value tensor);

/// The operand that `element`, in the body of a generic, is read from. Null if it is computed.
mlir::OpOperand *operandOf(mlir::Value element);

/// The tensor that `tensor` is a view of, as an operand of the view. Null if it is no view.
mlir::OpOperand *viewedOperand(mlir::Value tensor);

/// The tensor behind any number of views.
mlir::Value originOf(mlir::Value tensor);
/// The same for reshapes alone, which leave each element where it is in memory.
mlir::Value withoutReshapes(mlir::Value tensor);

} // namespace tegula
