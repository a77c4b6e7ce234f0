// What `iree-compile` and `iree-opt` have in common.
#pragma once

#include "tools/iree/flags.h"

namespace tegula::iree {

/// The output, and MLIR's flags for printing and timing.
void addMlirFlags(Syntax &syntax);

/// IREE's flags that only tune how it compiles, in their spellings of 2023 and of today.
std::string_view tuningFlags();

/// Runs `tegula-compile` with `tokens`, followed by those flags and the input.
Status runCompilerWith(std::vector<std::string> tokens, const Flags &flags);

} // namespace tegula::iree
