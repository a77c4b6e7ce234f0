// What the rewrites for speed share: builders of generics with static shapes, and which tensors are
// known at compile time.
#pragma once

#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Takes an element of each input.
using ScalarBody = llvm::function_ref<mlir::Value(mlir::ValueRange)>;

/// Its loops are the dimensions of its result.
mlir::linalg::GenericOp makeElementwise(mlir::ImplicitLocOpBuilder &builder,
                                        llvm::ArrayRef<int64_t> shape, mlir::Type element,
                                        mlir::ValueRange inputs,
                                        llvm::SmallVector<mlir::AffineMap> inputMaps,
                                        ScalarBody body);

/// The sum of the floats that `term` gives. The loops after the result's dimensions are summed
/// over.
mlir::Value makeSum(mlir::ImplicitLocOpBuilder &builder, llvm::ArrayRef<int64_t> shape,
                    mlir::Type element, mlir::ValueRange inputs,
                    llvm::SmallVector<mlir::AffineMap> inputMaps, ScalarBody term);

/// The tensors that depend on constants alone.
llvm::DenseSet<mlir::Value> findConstantTensors(mlir::ModuleOp module);

} // namespace tegula
