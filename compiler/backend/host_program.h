// From the host code of the kernel form to bytecode.
//
// The two are close: each SSA value gets a register of its own, and each op becomes an instruction
// or a few. Structured control flow becomes jumps, with moves for the values that it carries.
#pragma once

#include "compiler/backend/blob_table.h"
#include "format/module_generated.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <memory>

namespace tegula {

/// The position of each kernel and each global in its table of the variant, by name.
struct SymbolNumbers : llvm::DenseMap<mlir::StringAttr, uint32_t> {
  /// The globals that are in the table of weights, and not in that of states.
  llvm::DenseSet<mlir::StringAttr> weights;
  /// For each `tg.host_launch`, its place in the table of host calls.
  llvm::DenseMap<mlir::Operation *, uint32_t> hostCalls;
  /// Likewise for each `tg.start_exchange`.
  llvm::DenseMap<mlir::Operation *, uint32_t> exchanges;
};

/// Null after an error. The program's sizes in bytes are left to the caller.
std::unique_ptr<format::ProgramT> encodeHostProgram(mlir::func::FuncOp function,
                                                    const SymbolNumbers &symbols, BlobTable &blobs);

} // namespace tegula
