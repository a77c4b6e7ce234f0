// Checks, at load, that the processes' programs fit each other. All of them call each function, and
// then `agree` on what it gives.
#pragma once

#include "runtime/module/module.h"
#include "runtime/processes/communicator.h"

namespace tegula::runtime {

/// Gives every process the number of each, by rank.
Result<std::vector<uint64_t>> gatherNumbers(Communicator &communicator, uint64_t own);

/// That the module is for these processes and, unless `isOwn` in all of them, the same in all.
Status checkModules(Communicator &communicator, const Module &module, bool isOwn);

/// For modules of their own: that the members of each group of each exchange name the same group.
/// The groups that a process is not in do not matter.
Status checkExchangesFit(Communicator &communicator, const format::VariantT &variant);

} // namespace tegula::runtime
