// What the rewrites for speed share: builders of generics, and which tensors are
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

mlir::linalg::GenericOp makeElementwise(mlir::ImplicitLocOpBuilder &builder,
                                        llvm::ArrayRef<mlir::OpFoldResult> sizes,
                                        mlir::Type element, mlir::ValueRange inputs,
                                        llvm::SmallVector<mlir::AffineMap> inputMaps,
                                        ScalarBody body);

/// The sum of the floats that `term` gives. The loops after the result's dimensions are summed
/// over.
mlir::Value makeSum(mlir::ImplicitLocOpBuilder &builder, llvm::ArrayRef<int64_t> shape,
                    mlir::Type element, mlir::ValueRange inputs,
                    llvm::SmallVector<mlir::AffineMap> inputMaps, ScalarBody term);

mlir::Value reshape(mlir::ImplicitLocOpBuilder &builder, mlir::Value tensor,
                    llvm::ArrayRef<int64_t> shape);

/// The op of an elementwise generic that does one operation on f32 or f64. Null for any other.
mlir::Operation *onlyOperation(mlir::linalg::GenericOp generic);

/// The tensors that depend on constants alone.
llvm::DenseSet<mlir::Value> findConstantTensors(mlir::ModuleOp module);

} // namespace tegula
