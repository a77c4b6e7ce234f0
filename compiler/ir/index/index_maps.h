// Which elements of its operands a tensor op reads to make one element of its result.
//
// Three ops compute an element from a position alone: `linalg.generic`, `tg.reshape` and
// `tensor.extract_slice`. Each has *loops*: a generic's own, and for the others the dimensions of
// the result. Every tensor's sizes must be known to `knownSize` in shapes.h.
#pragma once

#include "compiler/ir/index/index.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

namespace tegula {

bool hasIndexMaps(mlir::Operation *op);

/// A size or an offset from host code. Constants and products are seen through.
Index hostIndex(IndexSpace &space, mlir::OpFoldResult scalar, bool isNonNegative = true);

Position tensorSizes(IndexSpace &space, mlir::Value tensor);
Position loopSizes(IndexSpace &space, mlir::Operation *op);

/// The operands whose elements `op` reads through a map. Extracts in its body are not among them.
llvm::SmallVector<mlir::OpOperand *> mappedOperands(mlir::Operation *op);

Position operandPosition(IndexSpace &space, mlir::OpOperand &operand, llvm::ArrayRef<Index> loops);
Position resultPosition(IndexSpace &space, mlir::OpResult result, llvm::ArrayRef<Index> loops);

/// The loops at which `result` gets its element at `position`. Reduction loops are null.
Position loopsOfResult(mlir::OpResult result, llvm::ArrayRef<Index> position);

/// The position in `to` of the element that has the same row-major offset as `position` in `from`.
Position reshapePosition(IndexSpace &space, llvm::ArrayRef<Index> position, mlir::Value from,
                         mlir::Value to);

/// The position in the whole tensor of `position` within the slice.
Position slicePosition(IndexSpace &space, mlir::OffsetSizeAndStrideOpInterface slice,
                       llvm::ArrayRef<Index> position);

/// The entries of `position` at `dimensions`, and the reverse.
Position pick(llvm::ArrayRef<Index> position, llvm::ArrayRef<unsigned> dimensions);
void assign(Position &position, llvm::ArrayRef<unsigned> dimensions, llvm::ArrayRef<Index> values);

} // namespace tegula
