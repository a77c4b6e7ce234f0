// What the targets for modules and for host programs share.
#pragma once

#include "runtime/module/module.h"
#include "tests/fuzz/fuzzing.h"

namespace tegula::fuzz {

/// Loads a module. If that succeeds, does what relies on the checks of loading: disassembles each
/// program, and interprets those that have no loop. Kernels are not run: machine code is trusted.
void checkModule(runtime::Bytes file);

} // namespace tegula::fuzz
