// The addresses that the element generator would read, found without generating code. Schedules use
// them to learn which loop orders keep vectors contiguous.
#pragma once

#include "compiler/kernel/element_generator.h"

#include <set>

namespace tegula {

struct Access {
  /// No buffer means that a body computes with the index itself, perhaps to extract.
  Buffer buffer;
  Index offset;
};

class AccessFinder {
public:
  explicit AccessFinder(const ElementGenerator &generator) : generator_(generator) {}

  /// Adds what it takes to compute `tensor` at `position`.
  void read(mlir::Value tensor, llvm::ArrayRef<Index> position);
  /// Leaves out `tensor` and all that it reads.
  void skip(mlir::Value tensor) { skipped_ = tensor; }
  void add(Access access) { accesses_.push_back(access); }

  llvm::ArrayRef<Access> accesses() const { return accesses_; }

  /// Whether every access is uniform or contiguous over the lanes of `lane`, each of which takes
  /// `elements` neighbours.
  bool areContiguous(Index lane, int64_t elements = 1) const;
  /// Whether some load is contiguous over them.
  bool hasContiguousLoad(Index lane) const;
  /// Whether every address moves in equal steps along `variable`.
  bool areLinear(Index variable) const;

private:
  const ElementGenerator &generator_;
  mlir::Value skipped_;
  llvm::SmallVector<Access> accesses_;
  std::set<std::pair<const void *, Position>> visited_;
};

/// Any vector of `lanes` neighbours in a dimension of `size`.
Index anyVectorIn(Index size, int64_t lanes);

} // namespace tegula
