// Reads a model in MLIR's text, as editors and shells save it: UTF-8 or UTF-16, with or without a
// byte order mark, with either line ending.
#pragma once

#include "compiler/import/reader/model_file.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

namespace tegula {

/// Whether a file that starts with `head` may be text.
bool looksLikeText(llvm::StringRef head);

/// `head` is the first piece of `file`. The result has adopted its weights, and is not verified.
mlir::OwningOpRef<mlir::ModuleOp> readText(ModelFile &file, llvm::StringRef head);

} // namespace tegula
