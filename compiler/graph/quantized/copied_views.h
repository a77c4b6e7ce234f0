// Narrowing a tensor pays most before it is moved about, so these repeat a view or a padding on
// another tensor of the same shape.
#pragma once

#include "compiler/graph/generics.h"
#include "compiler/graph/quantized/shared.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

namespace tegula::quantized {

/// Dimensions on either side of a reshape that hold the same elements.
struct ReshapedRun {
  llvm::SmallVector<unsigned> from;
  llvm::SmallVector<unsigned> to;
};

/// As many runs as can be told apart. Dimensions of size 1 are in none.
llvm::SmallVector<ReshapedRun> reshapedRuns(llvm::ArrayRef<mlir::OpFoldResult> from,
                                            llvm::ArrayRef<mlir::OpFoldResult> to);

/// A generic that surrounds a tensor with a constant, or puts that between its elements.
struct Padding {
  mlir::linalg::GenericOp generic;
  mlir::tensor::ExtractOp extract;

  /// Null if `shared` changes along a dimension that is padded.
  mlir::Value share(Builder &builder, mlir::Value shared) const;
  /// `filler` is shared, and goes with the result. Null stands for zero.
  mlir::Value copy(Builder &builder, mlir::Value source, mlir::Value filler) const;
};

/// Nothing unless the constant is `filler`.
std::optional<Padding> matchPadding(mlir::Value tensor, double filler = 0);

/// Has `change` make another tensor of the one that `tensor` pads, as that lies in memory, or of
/// `tensor` itself if there is none. Gives what `tensor` then becomes.
mlir::Value changeBeforePadding(Builder &builder, mlir::Value tensor,
                                llvm::function_ref<mlir::Value(mlir::Value)> change);

} // namespace tegula::quantized
