// Index arithmetic in 32 bits, wherever that is known to be enough.
//
// A GPU's registers have 32 bits. A sum of 64 takes two instructions, and a quotient several
// hundred, even by a constant. A driver cannot narrow them, since it knows no bound of a tile's
// number. Here every integer gets a range, from those of the tile, the thread and the loops.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::spirv {

/// The loads and stores that stay within the first 4 GiB of their buffers.
using NearAccesses = llvm::DenseSet<mlir::Operation *>;

/// `tiles` is the most that a launch has, if that is known. No load or store is replaced.
NearAccesses narrowIndices(mlir::func::FuncOp kernel, std::optional<int64_t> tiles);

/// The i32 that `index` was widened from, or null.
mlir::Value narrowSourceOf(mlir::Value index);

} // namespace tegula::spirv
