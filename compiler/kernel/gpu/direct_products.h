// The products whose weights go straight from memory to registers (schedule/gpu/direct_products.h).
#pragma once

#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/product.h"

namespace tegula::gpu {

/// If the product is not of its kind, each does nothing and says so.
bool emitThinProduct(Emitter &emitter, const Product &product);
bool emitGroupedProduct(Emitter &emitter, const Product &product);

/// A block of sums in shared memory, once for each part of the depth.
struct PartialSums {
  Buffer buffer;
  int64_t parts;
  int64_t rows;
  int64_t columns;
  int64_t rowStride;

  int64_t size() const { return parts * rows * rowStride; }
  Index offsetOf(Index part, Index row, Index column) const {
    return (part * rows + row) * rowStride + column;
  }

  /// Waits until all are stored. Then neighbouring threads add up the parts of neighbouring sums,
  /// and finish them. `corner` has the block's batch, first row and first column.
  void finish(Workgroup &workgroup, const Product &product, const Placement &epilogue,
              llvm::ArrayRef<Index> corner) const;
};

} // namespace tegula::gpu
