// The last step: from the kernel form and its machine code to the bytes of a .tgm file.
#pragma once

#include "compiler/backend/image.h"
#include "compiler/backend/target.h"

#include <llvm/Support/raw_ostream.h>
#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// One program, compiled for one target.
struct CompiledVariant {
  /// In the kernel form.
  mlir::ModuleOp module;
  Target target;
  Image image;
};

/// Writes a module that holds `variants`, which have the same functions. The loader prefers earlier
/// ones. Weights go from their blobs straight to `output`, equal ones once, and `output` need not
/// be able to seek. Nothing is written on failure.
mlir::LogicalResult writeModule(llvm::ArrayRef<CompiledVariant> variants, llvm::raw_ostream &output,
                                llvm::StringRef metadata = {});

} // namespace tegula
