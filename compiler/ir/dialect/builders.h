// Builds the generics that rewrites of the graph form put in.
#pragma once

#include <mlir/Dialect/Linalg/IR/Linalg.h>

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

/// Takes an element of each input, and then the total so far, which is zero at first. The loops
/// after the result's dimensions are reduced.
mlir::linalg::GenericOp makeReduction(mlir::ImplicitLocOpBuilder &builder,
                                      llvm::ArrayRef<int64_t> shape, mlir::Type element,
                                      mlir::ValueRange inputs,
                                      llvm::SmallVector<mlir::AffineMap> inputMaps,
                                      ScalarBody step);

/// The sum of the floats that `term` gives.
mlir::Value makeSum(mlir::ImplicitLocOpBuilder &builder, llvm::ArrayRef<int64_t> shape,
                    mlir::Type element, mlir::ValueRange inputs,
                    llvm::SmallVector<mlir::AffineMap> inputMaps, ScalarBody term);

mlir::Value reshape(mlir::ImplicitLocOpBuilder &builder, mlir::Value tensor,
                    llvm::ArrayRef<int64_t> shape);

} // namespace tegula
