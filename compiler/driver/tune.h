// `--tune`: finds the fastest of the candidate schedules (schedule/tuning.h) on this machine.
//
// Kernels are timed where they stand, in calls of the whole module, so the caches hold what they
// would in use. Each trial gives every kernel its next candidate. It takes turns with the module of
// the rules' own schedules, since a machine's speed drifts by more than schedules differ. A last
// trial of all the winners must confirm each.
#pragma once

#include "compiler/driver/pipeline.h"

namespace tegula {

/// `planned` is in that form, and stays as it is. The winners go to the tuning of the compilation's
/// target. `parameterFiles` are those of external parameters. With `mayLackMatrices`, a device
/// that lacks cooperative matrices is no error, and nothing is tuned.
mlir::LogicalResult tune(mlir::ModuleOp planned, const Compilation &compilation,
                         std::span<const std::string> parameterFiles, bool mayLackMatrices = false);

} // namespace tegula
