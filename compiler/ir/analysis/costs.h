// What it costs to compute one element of an op, in the few grades that fusion and schedules need.
#pragma once

#include <mlir/IR/Operation.h>

#include <cstdint>

namespace tegula {

/// On a generic that widens what it reads by so much that each reader had better do that again than
/// load the result. It counts as free.
constexpr llvm::StringLiteral kWideningAttr = "tg.widening";

/// On a generic whose result is the best thing to go through memory, as when it narrows what it
/// reads. It is inlined into no reader, and so joins the kernel that feeds it.
constexpr llvm::StringLiteral kStoredAttr = "tg.stored";

enum class Cost : uint8_t {
  Free,   ///< It picks an element, and perhaps widens it. Reading it is no slower than a load.
  Cheap,  ///< A few instructions.
  Costly, ///< Divisions, math functions, extracts, or a long body.
};

/// For a reduction, the cost of one step.
Cost costOf(mlir::Operation *op);

/// Whether `test` holds for `op`, or for some op in its regions.
bool anyOpIn(mlir::Operation *op, llvm::function_ref<bool(mlir::Operation *)> test);

/// Whether the regions under `op` hold a loop, which rules out vectors.
bool hasScalarLoops(mlir::Operation *op);

/// Whether `op` does nothing but extract from one tensor, under a test of its position.
bool isPadding(mlir::Operation *op);

} // namespace tegula
