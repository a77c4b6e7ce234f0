// Sees through the ops that make a matmul's weights out of smaller constants.
//
// Exporters spell a quantized matrix in many ways: a conversion times a broadcast, with or without
// a zero point, between reshapes for the groups and transposes. No spelling is matched by name. The
// ops are followed back for as long as that makes the data smaller, and each tensor on the way is
// described by how its offset moves along the dimensions of the weights.
//
// A scale for each group of 32 has the offset n * groups + k / 32, and so a *period* of 32 along
// the depth. A format may have several periods, as when the scales of groups have a scale
// themselves.
#pragma once

#include "compiler/weights/encoding.h"

#include <optional>

namespace tegula {

struct Dequantization {
  /// A tensor on the way from the constants to the weights.
  struct Node {
    mlir::Value tensor;
    /// The nodes that it is computed from. A *leaf* has none, and is what the module stores.
    llvm::SmallVector<size_t> inputs;
    /// The steps of depth that read the same element.
    int64_t period = 1;
    /// That of the weights, with the depth in periods, and a size of 1 where nothing changes.
    llvm::SmallVector<int64_t> shape;
    /// The row-major offset of the element that a position in that shape reads.
    mlir::AffineExpr offset;
    /// How much that grows along each dimension. Empty if it does not move evenly.
    llvm::SmallVector<int64_t> strides;

    bool isLeaf() const { return inputs.empty(); }
  };

  /// Each comes after its inputs, and the weights come last.
  llvm::SmallVector<Node> nodes;
  /// The innermost dimension of the depth.
  unsigned depth = 0;
  /// It divides that dimension, and all periods but those of 1.
  int64_t groupSteps = 1;
  /// How many steps one instruction multiplies.
  int64_t stepsAtOnce = 1;
  /// Of the bundles of the leaves that change from step to step.
  int64_t slots = 1;

  llvm::ArrayRef<int64_t> shape() const;
  Encoding encodingOf(const Node &leaf) const;
  /// `wanted` and all that it is computed from.
  llvm::SmallVector<size_t> nodesBehind(size_t wanted) const;
};

/// `weights` are constant and of a static shape, and `depth` is their innermost such dimension.
/// Gives nothing if they are best stored as they are.
std::optional<Dequantization> findDequantization(mlir::Value weights, unsigned depth,
                                                 int64_t stepsAtOnce = 1);

/// The fewest bits that a module must hold for each element of the constant `tensor`.
double storedBitsOf(mlir::Value tensor);
/// Whether they are fewer than an element has.
bool isMadeOfLess(mlir::Value tensor);

} // namespace tegula
