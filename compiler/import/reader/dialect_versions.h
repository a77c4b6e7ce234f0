// Releases after MLIR 22 write that their builtin and func dialects are of version 1. That adds a
// last property to modules and functions, a data layout, which MLIR 22 would skip. But it refuses
// any version of those two dialects, and has no hook for them.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// Hides version 1 of both in the mapping of a file, which itself stays as it is. Damaged bytecode
/// is left for MLIR to report.
void hideDialectVersions(llvm::StringRef bytecode);

} // namespace tegula
