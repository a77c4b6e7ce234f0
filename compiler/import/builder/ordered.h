// Scatter, sort and scan: the ops that visit elements in an order, and so are no loop nests.
#pragma once

#include "compiler/import/builder/tensor.h"

namespace tegula::building {

/// Where an update goes, if anywhere.
struct Destination {
  Scalar exists;
  Sizes position;
};

/// Takes the running values and the next ones, and returns the new running values.
using Combine = llvm::function_ref<Scalars(llvm::ArrayRef<Scalar>, llvm::ArrayRef<Scalar>)>;

/// Combines each update into the targets. No two updates that differ in one of the `parallel`
/// dimensions may have the same destination.
Tensors scatter(GraphBuilder &builder, Tensors targets, llvm::ArrayRef<Tensor> updates,
                llvm::ArrayRef<int64_t> parallel,
                llvm::function_ref<Destination(const Sizes &)> destinationOf, Combine combine);

/// The running combination along a dimension.
Tensors scan(GraphBuilder &builder, Tensors inputs, int64_t dimension, bool isReversed,
             Combine combine);

/// Sorts tensors of one shape together, stably. `goesFirst` takes the left and the right element of
/// each tensor in turn.
Tensors sort(GraphBuilder &builder, Tensors tensors, int64_t dimension,
             llvm::function_ref<Scalar(llvm::ArrayRef<Scalar>)> goesFirst);

/// Gives the `count` elements with the greatest keys, in that order, and their positions, without
/// sorting all. Of equal keys the earlier comes first. `keyOf` makes a boolean or an integer of an
/// element.
Tensors topK(GraphBuilder &builder, const Tensor &tensor, int64_t dimension, Size count,
             mlir::Type positionType, llvm::function_ref<Scalar(Scalar)> keyOf);

} // namespace tegula::building
