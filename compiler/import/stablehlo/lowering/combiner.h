// The region by which a reduction, a scan or a scatter combines elements.
#pragma once

#include "compiler/import/builder/ordered.h"
#include "compiler/import/stablehlo/lowering/scalar_region.h"

namespace tegula::stablehlo {

/// A region that takes the running values, then the next ones, and returns the new running values.
class Combiner {
public:
  /// Check that the builder has not failed before using it.
  Combiner(const SourceOp &op, mlir::Region *region, size_t count);

  Scalars apply(llvm::ArrayRef<Scalar> running, llvm::ArrayRef<Scalar> next) const;

  /// Tensors of the given shape, filled with the rank-0 `initial` values, to accumulate into.
  Tensors start(llvm::ArrayRef<Tensor> initial, llvm::ArrayRef<Size> shape) const;
  /// Converts what was accumulated to the region's own types.
  Tensors finish(Tensors accumulated) const;

  /// Combines each update into the targets. No two updates that differ in one of the `parallel`
  /// dimensions may have the same destination, and no more than `collisions` should, if it is set.
  Tensors scatter(Tensors targets, Tensors updates, llvm::ArrayRef<int64_t> parallel,
                  std::optional<int64_t> collisions,
                  llvm::function_ref<Destination(const Sizes &)> destinationOf) const;
  /// Combines the pieces along the first dimension, whose size is static and positive, in order.
  Tensor fold(const Tensor &stack) const;
  /// The running combination along a dimension, in the accumulators' types.
  Tensors scan(Tensors inputs, int64_t dimension, bool isReversed) const;

private:
  const SourceOp &op_;
  mlir::Region *region_;
  Types elements_;
  /// The types to accumulate in: the region's own, but f32 for a plain sum of narrower floats.
  Types accumulators_;
};

} // namespace tegula::stablehlo
