// From the models that a command names to one program.
#pragma once

#include "compiler/driver/pipeline.h"

#include <mlir/IR/OwningOpRef.h>

#include <string>

namespace tegula {

/// Reads the file at `path`, and checks that it is in `form`. Null after an error.
mlir::OwningOpRef<mlir::ModuleOp> readProgram(llvm::StringRef path, Form form, Monitor &monitor,
                                              mlir::MLIRContext &context);

/// Reads and imports each of `models`, and joins them. A plain path brings all of its public
/// functions. NAME=PATH brings its default function, as NAME. Null after an error.
mlir::OwningOpRef<mlir::ModuleOp> importModels(llvm::ArrayRef<std::string> models,
                                               const Compilation &compilation,
                                               mlir::MLIRContext &context);

/// From texts such as "0=1x128", "ids=1x?" or, for rank 0, "2=".
mlir::FailureOr<ImportOptions> parseInputShapes(llvm::ArrayRef<std::string> texts,
                                                mlir::MLIRContext &context,
                                                llvm::StringRef flag = "--input-shape");

} // namespace tegula
