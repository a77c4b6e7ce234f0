// Constant evaluation, by running the program's own code early.
//
// There is no interpreter. The functions that `hoistConstants` made are compiled for this machine
// like any others, all in one module, and called through the runtime. Their arguments are the
// constants' own bytes and their results are written straight into new blobs. Each blob is freed
// after its last use, so packing a model's weights needs room for only one more of them.
#pragma once

#include "compiler/driver/pipeline.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

/// Replaces each call in the graph form by the constants that it returns.
mlir::LogicalResult evaluateConstants(mlir::ModuleOp module, const Compilation &compilation);

/// For each result of a call: its value in each process.
using ValuesByRank = llvm::SmallVector<llvm::SmallVector<mlir::ElementsAttr>>;

/// Makes each call once for each process. Their operands are constants, and the rank, which is any
/// other. `take` must put the values into the program and erase the call. It is not given one whose
/// distinct values are much larger than its constants.
mlir::LogicalResult
evaluateForEachRank(llvm::ArrayRef<mlir::func::CallOp> calls, const Compilation &compilation,
                    llvm::function_ref<void(mlir::func::CallOp, const ValuesByRank &)> take);

/// The bytes of those operands that are constants.
uint64_t constantBytesOf(mlir::func::CallOp call);

/// Takes hoisted functions out of their program, and gives the bytes of a module that has them.
mlir::FailureOr<std::string> compileHoisted(llvm::ArrayRef<mlir::func::FuncOp> functions,
                                            const Target &target, Monitor &monitor);

} // namespace tegula
