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

/// Gives the generics of `block` their own copies of the views and padding that they read from
/// outside it. Those cost nothing in the kernel that reads them, but fusion stays within a block.
void copyViewsInto(mlir::Block &block);

/// The op of an elementwise generic that does one operation on f32 or f64. Null for any other.
mlir::Operation *onlyOperation(mlir::linalg::GenericOp generic);

/// The tensors that depend on constants alone.
llvm::DenseSet<mlir::Value> findConstantTensors(mlir::ModuleOp module);

/// The ops whose elements go on to be rounded to whole numbers, as indices are, with no reduction
/// on the way. Their last bit can decide which number that is, so they must round as written.
llvm::DenseSet<mlir::Operation *> findRoundedToWhole(mlir::ModuleOp module);

} // namespace tegula
