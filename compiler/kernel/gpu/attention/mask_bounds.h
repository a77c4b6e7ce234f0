// What a mask does to one query and a whole stretch of keys, found without looking at each.
//
// Most masks compare indices: `key <= query`, `query - key < window`, `key < length`. Whatever does
// not depend on the key, such as a position that is read from a tensor, is simply computed. The key
// is an interval, and so is all that is computed from it.
#pragma once

#include "compiler/kernel/gpu/attention/tile.h"

#include <map>

namespace tegula::gpu {

class MaskBounds {
public:
  /// Truth values. Where nothing is known, the first is false and the second true.
  struct Verdict {
    mlir::Value showsAll;
    mlir::Value mayShowAny;
  };

  /// `kernel` has a mask.
  explicit MaskBounds(const SoftmaxKernel &kernel);

  MaskFacts facts() const;
  bool dependsOnQuery() const { return root_->dependsOnQuery; }

  /// For the keys from `first` to `last`, both included.
  Verdict judge(Index batch, Index query, Index first, Index last) const;
  /// For one key, by the mask's own ops.
  mlir::Value isShown(Index batch, Index query, Index key) const;

private:
  /// A value in the body of one of the ops that make the mask.
  struct Node {
    enum class Kind : uint8_t {
      Fixed,    ///< The same for all keys.
      Ramp,     ///< A loop that moves in equal steps with the key.
      Computed, ///< By an op that has a rule for intervals.
      Unknown,
    };

    mlir::linalg::GenericOp generic;
    Position loops;
    mlir::Value value;
    Kind kind = Kind::Fixed;
    llvm::SmallVector<const Node *, 3> operands = {};
    bool dependsOnQuery = false;
    /// Whether it, or a node that it is computed from, is unknown.
    bool isVague = false;
  };
  class Evaluation;

  const Node *trace(mlir::linalg::GenericOp generic, llvm::ArrayRef<Index> loops,
                    mlir::Value value);
  void traceOperand(mlir::OpOperand &operand, Node &node);
  void traceOp(mlir::Operation *op, Node &node);
  void addIndices(llvm::ArrayRef<Index> indices, Node &node) const;

  const SoftmaxKernel &kernel_;
  Masking mask_;
  /// Placeholders.
  Index batch_;
  Index query_;
  Index key_;
  std::map<std::pair<const void *, Position>, Node> nodes_;
  const Node *root_;
};

} // namespace tegula::gpu
