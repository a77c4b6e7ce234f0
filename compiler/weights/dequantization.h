// Sees through the ops that make a matmul's weights out of smaller constants.
//
// Exporters spell a quantized matrix in many ways: a conversion times a broadcast, with or without
// a zero point, between reshapes for the groups and transposes. No spelling is matched by name. The
// ops are followed back for as long as that makes the data smaller, and each tensor on the way is
// described by how its offset moves along the dimensions of the weights.
//
// A scale for each group of 32 has the offset n * groups + k / 32, which does not move evenly. It
// does once k is split into a group and a step within it, so the analysis looks for such a split.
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
    /// The row-major offset of the element that is read is `base` plus `strides` times the position
    /// in `shape`. Only a leaf is sure to have strides.
    int64_t base = 0;
    llvm::SmallVector<int64_t> strides;
  };

  /// Each comes after its inputs, and the weights come last.
  llvm::SmallVector<Node> nodes;
  /// That of the weights. If their depth is split, the steps of a group are one more dimension.
  llvm::SmallVector<int64_t> shape;
  /// The dimension of `shape` that is innermost in the depth.
  unsigned steps = 0;
  /// How many of them one instruction multiplies.
  int64_t stepsAtOnce = 1;

  /// How `leaf` is stored. Only one that changes from step to step is in bundles.
  Encoding encodingOf(const Node &leaf) const;
};

/// `weights` are constant and of a static shape, and `depth` is the dimension that may be split.
/// Gives nothing if they are best stored as they are.
std::optional<Dequantization> findDequantization(mlir::Value weights, unsigned depth,
                                                 int64_t stepsAtOnce = 1);

/// The fewest bits that a module must hold for each element of the constant `tensor`.
double storedBitsOf(mlir::Value tensor);
/// Whether they are fewer than an element has.
bool isMadeOfLess(mlir::Value tensor);

} // namespace tegula
