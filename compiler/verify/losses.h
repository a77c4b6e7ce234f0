// How far `--quantize` and its kin have moved each layer, and the results.
//
// A layer's loss is its own: the narrowed op and the original get the same operands. It is the norm
// of their difference, as a share of the norm of the original's result.
#pragma once

#include "compiler/verify/reference/scope.h"

#include <llvm/ADT/MapVector.h>

namespace tegula::verify {

class Losses {
public:
  /// For `Interpreter::setObserver`, on the program as the narrowing step left it.
  void observe(mlir::Operation *op, const reference::Scope &scope);
  /// Once for each process.
  void compareResults(const reference::Tensors &narrowed, const reference::Tensors &exact);

  /// Lines for the results and then for the layers, the worst first. Empty if nothing was narrowed.
  std::string describe() const;

private:
  struct Loss {
    double squaredDifference = 0;
    double squaredNorm = 0;

    void add(const reference::Tensor &narrowed, const reference::Tensor &exact);
    double share() const;
  };

  llvm::MapVector<mlir::Operation *, Loss> layers_;
  std::vector<Loss> results_;
  /// The results of the op before an original.
  reference::Data narrowed_;
};

} // namespace tegula::verify
