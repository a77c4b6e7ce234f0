// Recognizes sums of floats, whose terms may be added in whatever order rounds least.
#pragma once

#include <mlir/IR/Block.h>

namespace tegula {

/// On a `tg.scatter`, where it is known: the most updates that can land on one element.
constexpr llvm::StringLiteral kCollisionsAttr = "tg.collisions";

/// Whether the body of a reduction, a scan or a scatter makes `next` by adding terms to its
/// argument `total`, a float or a complex number, and does nothing else with either.
bool isSum(mlir::Value total, mlir::Value next);

/// For each of `totals`, the arguments of a body that yields their next values: its type if it is a
/// sum, and else null.
llvm::SmallVector<mlir::Type> findSums(llvm::ArrayRef<mlir::BlockArgument> totals);

} // namespace tegula
