// Examines one function of a build, for one set of arguments. There are three checks:
//
// 1. Each launch, and each buffer between launches (lockstep.h, joined_run.h).
// 2. Each constant that was computed ahead of the call, against the reference of that work.
// 3. The results, against the reference of the program as it was imported.
//
// Where a flag has narrowed the program, the third takes it as that step left it, and the report
// says what was lost (losses.h).
//
// The errors of the third are estimates, so a mismatch is not yet a finding. The reference then
// runs the program as later steps left it, and bisects for the first that changes the answer. If
// none does, the module differs only by the rounding of its kernels, all of which were found right.
#pragma once

#include "compiler/verify/build.h"
#include "compiler/verify/findings.h"

namespace tegula::verify {

/// Fails where the program refuses the arguments, or the machine fails.
runtime::Result<Report> examine(const Build &build, const std::string &function,
                                const ByRank &arguments, size_t threadCount);

} // namespace tegula::verify
