// A group norm reshapes [images, features, pixels...] to [images, groups, all the rest]. With the
// features innermost, that would take a transposed copy on the way in and another on the way out.
//
// So the ops on the grouped tensor are done on the image instead. A sum over a group becomes one
// for each feature and then one over those, and what a group shares is repeated for each of its
// features.
#pragma once

#include <mlir/Dialect/Linalg/IR/Linalg.h>

namespace tegula {

class FeatureGroups {
public:
  /// `place` is given each new generic on an image, to choose its layout.
  explicit FeatureGroups(std::function<void(mlir::linalg::GenericOp)> place)
      : place_(std::move(place)) {}

  /// Takes note of a reshape, if it puts the `features` dimension of its source into groups.
  void note(mlir::Operation *reshape, unsigned features);

  /// Gives the readers of `op` its result without groups on the way, if it can, and says so.
  bool replace(mlir::Operation *op);

private:
  bool replaceElementwise(mlir::linalg::GenericOp generic, mlir::Operation *grouping);
  bool replaceReduction(mlir::linalg::GenericOp generic, mlir::Operation *grouping);

  std::function<void(mlir::linalg::GenericOp)> place_;
  /// The reshapes from an image to its groups.
  llvm::DenseSet<mlir::Operation *> groupings_;
};

} // namespace tegula
