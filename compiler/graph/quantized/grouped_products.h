// The part of `narrowProducts` that rounds activations for grouped products (weights/grouped.h).
//
// Rounding them should lose far less than the weights have lost already. Bytes do so beside weights
// of 4 or 5 bits, and beside finer ones they lose as much again. So a module whose weights are
// nearly all fine gets activations of 16 bits, which take twice the instructions.
#pragma once

#include "compiler/graph/generics.h"
#include "compiler/schedule/machine.h"
#include "compiler/weights/grouped.h"

#include <vector>

namespace tegula::quantized {

class GroupedProducts {
public:
  explicit GroupedProducts(const Machine &machine) : machine_(machine) {}

  /// Takes a product with constant columns, if its weights are in groups that the machine can
  /// multiply in integers. Unless it `needsGroups`, one scale for all of the depth will do.
  bool add(mlir::linalg::GenericOp product, const Contraction &contraction, bool needsGroups);

  /// Rounds the activations of all that were added, and tells `report` the bits that each got.
  void round(llvm::function_ref<void(mlir::linalg::GenericOp, unsigned bits)> report);

private:
  struct Candidate {
    mlir::OpOperand *activations;
    GroupedWeights weights;
    int64_t weightCount;
    bool givesLogits;
  };

  const Machine &machine_;
  std::vector<Candidate> candidates_;
};

} // namespace tegula::quantized
