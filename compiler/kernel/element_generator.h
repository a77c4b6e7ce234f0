// The value of a fused expression at a position.
//
// An emitter writes loops and asks the generator for elements. The generator follows the position
// backwards through each op's index maps until it reaches a buffer, loads from there, and runs the
// ops' bodies on the way back. Nothing in between is stored. If the position depends on the lane
// the result is a vector, so the same code serves every vector width, and tails through the mask.
//
// Each element is computed once in a scope, however many paths lead to it. The recursion is as deep
// as the kernel is long, which fusion bounds.
#pragma once

#include "compiler/ir/index/index.h"
#include "compiler/kernel/vector_builder.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

#include <map>

namespace tegula {

class ElementGenerator {
public:
  explicit ElementGenerator(VectorBuilder &builder) : builder_(builder) {}

  VectorBuilder &builder() const { return builder_; }

  /// Says that the kernel's argument `tensor` is in `buffer`.
  void setBuffer(mlir::Value tensor, Buffer buffer) { buffers_[tensor] = buffer; }
  /// The buffer that holds `tensor`, an argument or a reshape of one. Its memref is null otherwise.
  Buffer bufferOf(mlir::Value tensor) const;
  /// Where `position` of `tensor` is in row-major order.
  Index offsetOf(mlir::Value tensor, llvm::ArrayRef<Index> position) const;

  mlir::Value element(mlir::Value tensor, llvm::ArrayRef<Index> position);

  /// The elements of a reduction at several positions. They take their steps together, and so share
  /// what their windows have in common.
  Values reduceTogether(mlir::Value tensor, llvm::ArrayRef<Position> positions);

  /// Makes `value` the element of the placed `tensor`, until the current scope ends.
  void bind(mlir::Value tensor, mlir::Value value);

  /// Makes `value` what a load of `buffer` at `offset` gives, until the current scope ends.
  void preload(Buffer buffer, Index offset, mlir::Value value);

  /// One value of the body of `generic`, in the iteration `loops`. Only what it needs is computed.
  mlir::Value bodyValue(mlir::linalg::GenericOp generic, llvm::ArrayRef<Index> loops,
                        mlir::Value wanted);

private:
  struct Cached {
    Values values;
    size_t scope = 0;
  };

  Values compute(mlir::Operation *op, Position loops);
  Values reduce(mlir::linalg::GenericOp generic, llvm::MutableArrayRef<Position> points);
  Values reduce(mlir::linalg::GenericOp generic, llvm::MutableArrayRef<Position> points,
                llvm::ArrayRef<unsigned> remaining, mlir::ValueRange totals);
  Values takeStep(mlir::linalg::GenericOp generic, llvm::ArrayRef<Index> loops,
                  mlir::ValueRange totals);
  Values runBody(mlir::linalg::GenericOp generic, llvm::ArrayRef<Index> loops,
                 mlir::ValueRange totals, mlir::ValueRange wanted);
  mlir::Value splatElement(mlir::ElementsAttr splat);

  VectorBuilder &builder_;
  llvm::DenseMap<mlir::Value, Buffer> buffers_;
  llvm::DenseMap<mlir::Value, Cached> bindings_;
  std::map<std::pair<const void *, Position>, Cached> cache_;
};

} // namespace tegula
