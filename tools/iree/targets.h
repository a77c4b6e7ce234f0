// From IREE's back ends, triples, CPUs and features to Tegula's targets.
#pragma once

#include "tools/iree/flags.h"

namespace tegula::iree {

void addTargetFlags(Syntax &syntax);

/// Each is a value for `--target`, which the compiler may still refuse. None if no back end is
/// named.
Result<std::vector<std::string>> targetsFor(const Flags &flags);

} // namespace tegula::iree
