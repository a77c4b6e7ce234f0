// Sequences of tensors, which the graph form does not have.
//
// Most exist only while compiling: a *list* of tensors, or the *cuts* of one tensor, which are
// taken when they are read. Where the running program decides what a sequence holds, it is
// *packed*: one vector stores the elements of all its tensors, and a table says where each starts
// and what sizes it has. The tensors of a packed sequence may differ in their sizes, but not in
// their ranks.
#pragma once

#include "compiler/import/builder/operations.h"

#include <variant>

namespace tegula::onnx {

using namespace building;

/// What is known of the shapes of several tensors: the constant sizes that all of them share.
class CommonShape {
public:
  void admit(const Shape &shape);
  void admit(const CommonShape &other);
  bool operator==(const CommonShape &) const = default;

  /// An error if the tensors differ in rank.
  bool requireOneRank(GraphBuilder &builder) const;
  /// Both are for at least one tensor. `unknown` gives a size that they do not share, by its axis.
  int64_t rank() const { return std::ssize(*sizes_); }
  Shape complete(llvm::function_ref<Size(int64_t)> unknown) const;

private:
  void admitSizes(const Dimensions &sizes);

  std::optional<Dimensions> sizes_;
  bool hasSeveralRanks_ = false;
};

class Sequence {
public:
  struct Cuts {
    Tensor whole;
    int64_t axis = 0;
    /// Positive. The last cut may be narrower.
    Size width = 1;
    bool keepsAxis = true;
  };
  struct Pack {
    /// It doubles when it is full. What an erased tensor took is not used again.
    Tensor store;
    /// Of rank 0: where the next tensor will start.
    Tensor end;
    /// (tensor, 1 + rank): its start, then its sizes.
    Tensor table;
    CommonShape shape;
  };

  /// An empty list may leave its type of element open.
  explicit Sequence(mlir::Type element, Tensors list = {})
      : element_(element), parts_(std::move(list)) {}
  explicit Sequence(Cuts cuts) : element_(cuts.whole.element), parts_(std::move(cuts)) {}
  explicit Sequence(Pack pack) : element_(pack.store.element), parts_(std::move(pack)) {}

  mlir::Type element() const { return element_; }
  Size length() const;
  CommonShape commonShape(GraphBuilder &builder) const;

  /// Whether `list` may be asked for.
  bool isListed() const;
  Tensors list(GraphBuilder &builder) const;
  /// `shape` and `element` must admit all tensors of the sequence.
  Pack pack(GraphBuilder &builder, const CommonShape &shape, mlir::Type element) const;

  /// These trust a position to be in range.
  Tensor at(GraphBuilder &builder, Size position) const;
  Sequence with(GraphBuilder &builder, Size position, const Tensor &tensor) const;
  Sequence without(GraphBuilder &builder, Size position) const;

private:
  mlir::Type element_;
  std::variant<Tensors, Cuts, Pack> parts_;
};

} // namespace tegula::onnx
