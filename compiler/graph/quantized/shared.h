// Scales, zero points and ranges are *shared*: such a tensor has the rank of the one that it goes
// with, and a size of 1 in each dimension along which it does not change.
#pragma once

#include "compiler/ir/dialect/formula.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

namespace tegula::quantized {

using formula::Builder;
using formula::Term;
using Terms = llvm::ArrayRef<Term>;

/// `number` everywhere.
mlir::Value sharedByAll(Builder &builder, mlir::TypedAttr number, int64_t rank);

/// The number that all elements of `tensor` are known to be, or null.
mlir::TypedAttr numberIn(mlir::Value tensor);

/// An elementwise op on tensors of one rank, which repeats their dimensions of size 1.
mlir::Value combine(Builder &builder, llvm::ArrayRef<mlir::Value> tensors, mlir::Type element,
                    llvm::function_ref<Term(Terms)> body);

/// Reduces those `dimensions` of such tensors to a size of 1, for as many totals as `starts` has.
/// `step` takes an element of each tensor, and then the totals.
llvm::SmallVector<mlir::Value>
reduceShared(Builder &builder, llvm::ArrayRef<mlir::Value> tensors,
             llvm::ArrayRef<unsigned> dimensions, llvm::ArrayRef<mlir::TypedAttr> starts,
             llvm::function_ref<llvm::SmallVector<Term>(Terms)> step);

/// `shared` goes with a tensor that `map` reads from the positions in another. This gives it the
/// rank of that other, or is null if it changes along an index that is no plain dimension.
mlir::Value shareThrough(Builder &builder, mlir::Value shared, mlir::AffineMap map);

/// The same from an operand of a view or of an elementwise generic to its result.
mlir::Value shareThrough(Builder &builder, mlir::Value shared, mlir::OpOperand &operand);

} // namespace tegula::quantized
