// What a caller sees of a program: its public functions, and their arguments and results.
#pragma once

#include "compiler/import/import.h"

namespace tegula {

/// Gives each argument and result the attributes of forms.h and import.h, and drops those that its
/// exporter gave it. Fails if there is no public function.
mlir::LogicalResult describeEntryFunctions(mlir::ModuleOp module);

/// Each shape applies to every entry function that has such an argument, and there must be one.
mlir::LogicalResult fixInputShapes(mlir::ModuleOp module, llvm::ArrayRef<InputShape> shapes);

} // namespace tegula
