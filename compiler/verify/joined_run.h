// Checks the joined kernels (kernel/cpu/join/join.h) of a module.
//
// Within one, no launch can be watched. So the other checks are made on the module as it would be
// without joining, and the real one must then give the same bits, but for those of a NaN.
#pragma once

#include "compiler/verify/lockstep.h"

namespace tegula::verify {

/// `expected` is what `runInLockstep` gave for that rank. The module receives the same again.
runtime::Result<std::optional<Finding>> checkJoined(const Build &build, const Call &call,
                                                    uint32_t rank, const History &expected,
                                                    size_t threadCount);

} // namespace tegula::verify
