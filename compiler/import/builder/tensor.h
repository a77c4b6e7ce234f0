// Tensors, and the few ways in which the graph form makes one from others.
//
// Nearly every op is a nest of loops, a `linalg.generic`. It reads each input at a linear function
// of the loop indices, or computes a position and extracts the element there. The functions here
// trust their arguments; the lowerings that call them have checked the program.
#pragma once

#include "compiler/import/builder/graph_builder.h"

#include <mlir/IR/AffineExpr.h>

namespace tegula::building {

constexpr int64_t kHighestRank = 64;

/// A signless tensor with its sizes, and the element type that the program gave it.
struct Tensor {
  mlir::Value value;
  mlir::Type element;
  Shape shape;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
};

using Tensors = llvm::SmallVector<Tensor, 2>;
using Dimensions = llvm::SmallVector<int64_t>;

/// 0, 1, ... up to `rank`, without those in `excluded`.
Dimensions dimensionsBelow(int64_t rank, llvm::ArrayRef<int64_t> excluded = {});
/// Requires dimensions to be distinct, and to exist at the given rank.
bool requireDimensions(GraphBuilder &builder, llvm::ArrayRef<int64_t> dimensions, int64_t rank,
                       const llvm::Twine &what);
/// The entries of `indices` at `dimensions`.
Sizes pick(llvm::ArrayRef<Size> indices, llvm::ArrayRef<int64_t> dimensions);

/// An input of a loop nest, and where it is read.
struct Read {
  Tensor tensor;
  llvm::SmallVector<mlir::AffineExpr> position;
};

/// Dimension i of the tensor follows loop `loops[i]`.
Read readAlong(const Tensor &tensor, llvm::ArrayRef<int64_t> loops);
/// Dimension i of the tensor follows loop i.
Read readInOrder(const Tensor &tensor);

/// A parallel loop nest. `body` takes an element of each input.
Tensors mapMany(GraphBuilder &builder, llvm::ArrayRef<Size> shape, llvm::ArrayRef<Read> inputs,
                llvm::function_ref<Scalars(llvm::ArrayRef<Scalar>)> body);
Tensor map(GraphBuilder &builder, llvm::ArrayRef<Size> shape, llvm::ArrayRef<Read> inputs,
           llvm::function_ref<Scalar(llvm::ArrayRef<Scalar>)> body);
Tensor map(GraphBuilder &builder, const Tensor &input, llvm::function_ref<Scalar(Scalar)> body);
/// A parallel loop nest whose `body` takes the position.
Tensor generate(GraphBuilder &builder, llvm::ArrayRef<Size> shape,
                llvm::function_ref<Scalar(Sizes)> body);

/// A loop nest that accumulates into `initial`, whose dimensions follow the loops in `kept`.
/// `body` takes the running values and an element of each input.
Tensors reduce(GraphBuilder &builder, llvm::ArrayRef<Size> loops, llvm::ArrayRef<Read> inputs,
               llvm::ArrayRef<Tensor> initial, llvm::ArrayRef<int64_t> kept,
               llvm::function_ref<Scalars(llvm::ArrayRef<Scalar>, llvm::ArrayRef<Scalar>)> body);
/// An input whose elements mean nothing. It gives their extents to loops that no other input
/// follows alone, such as those over a window.
Read extentsOf(GraphBuilder &builder, llvm::ArrayRef<Size> loops, llvm::ArrayRef<int64_t> which);

/// Inside a loop nest: the indices of its loops.
Size loopIndex(GraphBuilder &builder, int64_t loop);
Sizes loopIndices(GraphBuilder &builder, int64_t count);
/// The position must be in bounds whenever this runs.
Scalar extract(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Size> position = {});

/// Gives a block one argument for each type, and runs `fill` on them inside it.
void buildScalarBlock(GraphBuilder &builder, mlir::Region &region, llvm::ArrayRef<mlir::Type> types,
                      llvm::function_ref<void(llvm::ArrayRef<Scalar>)> fill);

/// Wraps a value of the graph form, asking it for its dynamic sizes.
Tensor tensorOf(GraphBuilder &builder, mlir::Value value, mlir::Type element);
Tensor undefined(GraphBuilder &builder, llvm::ArrayRef<Size> shape, mlir::Type element);
Tensor filled(GraphBuilder &builder, llvm::ArrayRef<Size> shape, mlir::Type element, double number);
Tensor iota(GraphBuilder &builder, llvm::ArrayRef<Size> shape, mlir::Type element,
            int64_t dimension);
Tensor convert(GraphBuilder &builder, const Tensor &tensor, mlir::Type element);

/// Dimension i of the tensor becomes dimension `dimensions[i]`, and is repeated if its size is 1.
Tensor broadcast(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Size> shape,
                 llvm::ArrayRef<int64_t> dimensions = {});
/// Dimension i of the result is dimension `permutation[i]` of the tensor.
Tensor transpose(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<int64_t> permutation);
Tensor reverse(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<int64_t> dimensions);
Tensor reshape(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Size> shape);
/// The tensor's value under a type that may know fewer of its sizes.
mlir::Value castTo(GraphBuilder &builder, const Tensor &tensor, mlir::RankedTensorType type);

/// Without `strides` they are all 1.
Tensor slice(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Size> offsets,
             llvm::ArrayRef<Size> sizes, llvm::ArrayRef<Size> strides = {});
/// The first `size` elements along one dimension.
Tensor truncate(GraphBuilder &builder, const Tensor &tensor, int64_t dimension, Size size);
Tensor updateSlice(GraphBuilder &builder, const Tensor &target, const Tensor &update,
                   llvm::ArrayRef<Size> offsets);

} // namespace tegula::building
