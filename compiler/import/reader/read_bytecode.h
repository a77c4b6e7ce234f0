// Reads a model in MLIR's bytecode, of which StableHLO's portable artifacts are one kind.
#pragma once

#include "compiler/import/reader/model_file.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

namespace tegula {

constexpr llvm::StringLiteral kBytecodeMagic = "ML\xEFR";

/// `bytecode` lies in the mapping of `file`. The result has adopted its weights, and is not
/// verified.
mlir::OwningOpRef<mlir::ModuleOp> readBytecode(ModelFile &file, llvm::StringRef bytecode);

} // namespace tegula
