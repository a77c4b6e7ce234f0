// What a module says about each kernel besides its code: its tensors, and the work of one launch.
//
// `bench --profile` turns the work into rates, and tracing prints the tensors. Dynamic sizes are
// among a launch's arguments, so every count is a sum of products of those, and a call that nobody
// watches pays nothing for it.
//
// The counts are those of the program, not of the machine code. An operation is one arithmetic op
// on one element, and a math function counts as one. Each element that is read or written moves
// once, as if the caches were perfect.
#pragma once

#include "format/module_generated.h"
#include "runtime/base/tensor_type.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// `type` as a module names it, where an index is an i64. Nothing if modules lack its elements.
std::optional<runtime::TensorType> runtimeTypeOf(mlir::RankedTensorType type);

/// Notes it all on a module in the planned form, whose kernels still work on tensors.
mlir::LogicalResult describeKernels(mlir::ModuleOp module);

/// Fills in what was noted for the kernel of that name, if anything.
void addDescription(mlir::ModuleOp module, format::KernelT &kernel);

} // namespace tegula
