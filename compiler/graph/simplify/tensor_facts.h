// What the simplifier's rules ask about a tensor, and how they write the answer down.
//
// A rule never changes the type that an op's users see. When it learns that a size is constant it
// makes the op with the *tight* type, and then a *cast*: a `tg.reshape` to the old type that keeps
// every size. Each user looks through the cast in its turn, which carries static shapes from the
// arguments to the results in one sweep.
#pragma once

#include "compiler/graph/simplify/sweep.h"
#include "compiler/ir/dialect/shapes.h"

namespace tegula {

/// The type that has the constants among `sizes`, or null if no such tensor can exist.
mlir::RankedTensorType tightType(llvm::ArrayRef<mlir::OpFoldResult> sizes, mlir::Type element);

/// These are false where it cannot be proved.
bool hasSize(const Sweep &sweep, mlir::Value tensor, int64_t dimension, mlir::OpFoldResult size);
bool hasSizes(const Sweep &sweep, mlir::Value tensor, llvm::ArrayRef<mlir::OpFoldResult> sizes);

/// The operand of the cast that made `value`, or null if no cast did.
mlir::Value castSource(const Sweep &sweep, mlir::Value value);

mlir::Value reshapeTo(mlir::OpBuilder &builder, mlir::Value tensor, mlir::RankedTensorType type,
                      llvm::ArrayRef<mlir::OpFoldResult> sizes);
/// `tensor` itself, if it has that type.
mlir::Value castTo(mlir::OpBuilder &builder, mlir::Value tensor, mlir::RankedTensorType type);

/// Gives `result` a tighter type, and its users a cast.
void tighten(mlir::OpBuilder &builder, mlir::OpResult result, mlir::RankedTensorType type);

/// The constant or host scalar that every element of `tensor` is, or null.
mlir::OpFoldResult uniformElement(mlir::Value tensor);

/// `element` as a value. A complex constant is an array of its two parts.
mlir::Value makeScalar(mlir::OpBuilder &builder, mlir::Location location,
                       mlir::OpFoldResult element);

/// A tensor whose every element is `element`: a splat where that can be, or else a generic.
mlir::Value makeUniform(mlir::OpBuilder &builder, mlir::Location location,
                        mlir::RankedTensorType type, llvm::ArrayRef<mlir::OpFoldResult> sizes,
                        mlir::OpFoldResult element);

mlir::Value makeEmpty(mlir::OpBuilder &builder, mlir::Location location,
                      mlir::RankedTensorType type, llvm::ArrayRef<mlir::OpFoldResult> sizes);

} // namespace tegula
