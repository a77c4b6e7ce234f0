// Sorts and scans work along one dimension, on each *line* of their tensors apart from the others.
#pragma once

#include "compiler/kernel/emitter.h"

namespace tegula {

/// A shape seen as [outer, length, inner]. The elements of a line differ in the middle index only.
class Lines {
public:
  Lines(IndexSpace &space, mlir::Value tensor, size_t dimension);

  Index outer() const;
  Index length() const { return sizes_[dimension_]; }
  Index inner() const;

  Position position(Index outer, Index along, Index inner) const;

private:
  Position sizes_;
  size_t dimension_;
};

/// Stores an element of the seed's result number `number`, if the kernel returns that.
void storeSeedResult(Emitter &emitter, unsigned number, llvm::ArrayRef<Index> position,
                     llvm::function_ref<mlir::Value()> element);

/// Walks a line of the seed, a scan, in order, and stores its results. The line is not empty.
void scanLine(Emitter &emitter, const Lines &lines, Index outer, Index inner);

} // namespace tegula
