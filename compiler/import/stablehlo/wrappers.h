// Removes the StableHLO ops that only wrap or annotate a computation, so that the lowering meets
// nothing but arithmetic on tensors.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula::stablehlo {

/// `jax.export` writes a chlo op as a composite of that name. This turns it back into the op, which
/// Tegula computes faster and more exactly than by the composite's decomposition.
void recognizeComposites(mlir::ModuleOp module);

/// From 0.12 on, the text that JAX lowers a function to has its large constants as arguments. This
/// says so, and names them.
void noteHoistedConstants(mlir::ModuleOp module);

/// The custom calls that `removeWrappers` drops.
llvm::ArrayRef<llvm::StringRef> annotationTargets();

/// Drops annotations and the ordering of tokens and futures, but not the ops that `isKept`. Keeps
/// only the branch taken of a `case` on a constant, since others may be for other platforms.
mlir::LogicalResult removeWrappers(mlir::ModuleOp module,
                                   llvm::function_ref<bool(mlir::Operation *)> isKept);

/// Replaces each tuple by its leaves, in order, also among the arguments and results of functions.
/// There must be no calls left.
mlir::LogicalResult flattenTuples(mlir::ModuleOp module);

} // namespace tegula::stablehlo
