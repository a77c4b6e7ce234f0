// A mixture of experts multiplies each member of a batch with a matrix that it *picks* from a
// stack:
//
//     weights[b, n, k]  =  stack[expert[b], n, k]
//
// The stack is quantized and packed as the weights of any batched product are, and the pick stays
// between its decoder and the product. It is fused with both, so only chosen matrices are read.
#pragma once

#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

#include <optional>

namespace tegula {

struct Pick {
  mlir::linalg::GenericOp generic;
  mlir::tensor::ExtractOp extract;

  mlir::Value stack() const { return mlir::tensor::ExtractOp(extract).getTensor(); }
  /// In the body of the generic. It changes along the first dimension alone.
  mlir::Value expert() const { return extract->getOperand(1); }
};

/// The pick that makes `weights`, if there is one. They may have been widened since.
std::optional<Pick> matchPick(mlir::Value weights);

/// Whether a product picks its weights by `extract`, for the members of its batch.
bool picksWeights(mlir::tensor::ExtractOp extract);

/// While it lives, a product that picks its weights from a constant has the whole stack in their
/// place, and is not valid. Afterwards it picks from whatever has become of that.
class SeenThroughPick {
public:
  /// Does nothing to other weights. What it makes of the stack is added to `constants`.
  SeenThroughPick(mlir::OpOperand &weights, llvm::DenseSet<mlir::Value> &constants);
  SeenThroughPick(const SeenThroughPick &) = delete;
  SeenThroughPick &operator=(const SeenThroughPick &) = delete;
  ~SeenThroughPick();

  bool isPicked() const { return pick_.has_value(); }

private:
  mlir::OpOperand &weights_;
  mlir::Value picked_;
  mlir::Value stack_;
  std::optional<Pick> pick_;
};

} // namespace tegula
