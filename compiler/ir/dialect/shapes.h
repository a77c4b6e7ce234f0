// The sizes of tensors, in elements and in bytes.
#pragma once

#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinTypes.h>
#include <mlir/IR/OpDefinition.h>

#include <cstdint>
#include <optional>

namespace tegula {

inline mlir::RankedTensorType tensorType(mlir::Value tensor) {
  return mlir::cast<mlir::RankedTensorType>(tensor.getType());
}

/// The bytes that one element takes in memory. Types of under 8 bits take a whole byte, whose
/// upper bits are written as zeros.
int64_t elementSizeBytes(mlir::Type element);

/// Nothing for a dynamic shape, or for a size that 63 bits do not hold.
std::optional<int64_t> staticSizeBytes(mlir::RankedTensorType type);

/// The operand that has the shape of `result`, if there is one.
mlir::Value operandOfSameShape(mlir::OpResult result);

/// The earliest tensor that `tensor` took its shape from, through destinations and updates.
mlir::Value originOfShape(mlir::Value tensor);

/// The size of a dimension: a constant, or a value that the op that makes the tensor was given.
/// Null where no op says, which is for dynamic dimensions of arguments and of control flow.
mlir::OpFoldResult knownSize(mlir::Value tensor, int64_t dimension);

/// All sizes of a tensor. Those that `knownSize` lacks become `tensor.dim` ops.
llvm::SmallVector<mlir::OpFoldResult> sizesOf(mlir::OpBuilder &builder, mlir::Value tensor);

/// The sizes of the dimensions that are dynamic in the tensor's type.
llvm::SmallVector<mlir::Value> dynamicSizesOf(mlir::OpBuilder &builder, mlir::Value tensor);

} // namespace tegula
