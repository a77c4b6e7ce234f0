// The last stage: from the kernel form to the bytes of a module.
#pragma once

#include "compiler/backend/image.h"
#include "compiler/backend/target.h"
#include "compiler/driver/monitor.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

namespace tegula {

/// A program on its way to one variant of a module.
struct TargetedProgram {
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Target target;
};

/// Compiles the kernels of each program, and writes a module with one variant for each.
mlir::LogicalResult emitModule(llvm::ArrayRef<TargetedProgram> programs, Monitor &monitor,
                               const Listings &listings, llvm::raw_ostream &out,
                               llvm::StringRef metadata = {});

} // namespace tegula
