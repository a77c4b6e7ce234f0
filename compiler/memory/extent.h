// The size of a tensor in bytes, as a constant factor times its dynamic sizes.
#pragma once

#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinTypes.h>

#include <cstdint>
#include <optional>

namespace tegula {

struct Extent {
  int64_t factor = 0;
  llvm::SmallVector<mlir::Value, 2> sizes;

  bool isStatic() const { return sizes.empty(); }
};

/// The bytes of an element times the static sizes. Nothing if 63 bits do not hold that.
std::optional<int64_t> staticFactorOf(mlir::RankedTensorType type);

/// Host code for the number of bytes, which fails the call if there can be no such size.
mlir::Value createSizeBytes(mlir::OpBuilder &builder, mlir::Location location,
                            const Extent &extent);

/// Whether both are products of the same values, as are the two sides of most reshapes.
bool areProvablyEqual(const Extent &left, const Extent &right);

/// Multiplies out `size` again at the builder's position, from the values that `areProvablyEqual`
/// found it to be a product of.
mlir::Value recomputeSize(mlir::OpBuilder &builder, mlir::Value size);

} // namespace tegula
