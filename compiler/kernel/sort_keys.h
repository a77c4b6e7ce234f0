// What a comparator really compares.
//
// Comparators often spend most of their ops on each side alone: JAX's, for one, turns each float
// into an integer that orders NaNs and zeros. A sort meets each element about 2 log n times, so
// that part is better computed once. A *key* is a value that the comparator derives from the left
// element in the same way as it derives another from the right one, and then uses together with the
// other side.
#pragma once

#include <mlir/IR/Block.h>

namespace tegula {

struct SortKey {
  mlir::Value left;
  mlir::Value right;
};

/// Keys that the comparator's answer can be computed from, with no need of its arguments.
llvm::SmallVector<SortKey> findSortKeys(mlir::Block &comparator);

} // namespace tegula
