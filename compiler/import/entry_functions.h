// What a caller sees of a program: its public functions, and their arguments and results.
#pragma once

#include "compiler/import/import.h"

namespace tegula {

/// Gives each argument and result the attributes of forms.h and import.h, and drops those that its
/// exporter gave it. Fails if there is no public function.
mlir::LogicalResult describeEntryFunctions(mlir::ModuleOp module);

/// `options`, without those that are meant for other models. See `unmatchedArguments`.
ImportOptions optionsFor(mlir::ModuleOp module, ImportOptions options);

/// Each shape applies to every entry function that has such an argument, and there must be one.
mlir::LogicalResult fixInputShapes(mlir::ModuleOp module, llvm::ArrayRef<InputShape> shapes);

/// Has each call check its arguments against `shapes`. `module` is in the graph form. See
/// size_bounds.h.
mlir::LogicalResult limitInputShapes(mlir::ModuleOp module, llvm::ArrayRef<InputShape> shapes);

/// Pairs the arguments that the program offers, and those in `donated`, with results of their
/// types. See donation.h.
mlir::LogicalResult pairDonations(mlir::ModuleOp module, llvm::ArrayRef<std::string> donated);

} // namespace tegula
