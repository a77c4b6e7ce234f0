// What long sorts and scans have in common: cutting lines into parts, and keeping only their
// starts.
#pragma once

#include "compiler/graph/parallel/writer.h"
#include "compiler/schedule/gpu/lines.h"

namespace tegula::parallel {

gpu::LineFacts factsOf(llvm::ArrayRef<Size> sizes, size_t dimension, int64_t entryBytes);

/// Lines as parts of one length, in a dimension after that which numbers them.
class Parts {
public:
  /// A dynamic line that is shorter than `step` is one part of its own length.
  Parts(Writer &writer, const Sizes &sizes, size_t dimension, int64_t step);

  Size count() const { return sizes_[dimension_]; }
  Size length() const { return sizes_[dimension_ + 1]; }
  /// Whether the last part may end in padding.
  bool isPadded() const { return staticSize(whole_).value_or(1) % step_ != 0; }

  Values cut(mlir::ValueRange tensors) const;
  /// The i1 that says of each element whether it is padding.
  mlir::Value padding() const;
  /// Lays the parts end to end again. They may have been trimmed.
  Values join(mlir::ValueRange tensors) const;
  /// Where the element at `position` of a whole line is.
  Terms positionIn(Terms position) const;

private:
  Terms positionInWhole(Terms position) const;

  Writer &writer_;
  size_t dimension_;
  int64_t step_;
  Size whole_;
  Sizes sizes_;
};

/// How much of the start of each line is read, of the results of a sort or a scan. Nothing stands
/// for all of it.
StaticSize findKept(mlir::Operation *op, size_t dimension);

/// What that leaves of a line.
Size keptOf(Writer &writer, Size length, StaticSize kept);

/// The results of a new sort or scan, as slices that its kernel stores in their place.
Values trim(Writer &writer, mlir::Operation *op, size_t dimension, StaticSize kept);

/// Gives the readers of `old` a tensor that has only what `findKept` has found them to read.
void replaceByKept(mlir::Value old, mlir::Value shorter, StaticSize kept);

} // namespace tegula::parallel
