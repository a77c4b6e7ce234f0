// Turns the ways in which a compiler can die into messages and exit codes.
//
// MLIR's readers abort on some damaged files and overflow the stack on others, and LLVM ends the
// process when it meets what it cannot handle. A user should see none of that as a signal.
#pragma once

#include <functional>

namespace tegula {

/// From now on a fault, an abort or a fatal error of LLVM calls `report` with a few words on what
/// happened, and exits with the code that it returns. `report` runs in a damaged process: if it
/// crashes too, or hangs, the exit code is that of a bug. Running out of memory is exit 3.
///
/// Also enlarges the stack, and makes a full disk or a closed pipe an ordinary error of `write`.
void handleCrashes(std::function<int(const char *cause)> report);

} // namespace tegula
