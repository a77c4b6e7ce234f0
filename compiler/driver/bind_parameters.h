// Turns the arguments that parameter files have into weights.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <string>

namespace tegula {

/// Removes from each function of an imported program the arguments whose names the files have, but
/// for donated ones. Each becomes a constant or, if `areExternal`, a weight as external_weights.h
/// describes it. Then only the files' tables of contents are read. For a sharded argument the files
/// have the whole.
mlir::LogicalResult bindParameters(mlir::ModuleOp module, llvm::ArrayRef<std::string> paths,
                                   bool areExternal);

} // namespace tegula
