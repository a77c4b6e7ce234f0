// Communicators on MPI.
//
// The library is looked for when the first one is asked for, so a program that runs modules of one
// process never loads it. Each has a duplicate of MPI's communicator, so its messages meet none of
// the caller's.
#pragma once

#include "runtime/processes/communicator.h"

namespace tegula::runtime {

/// All the processes that the launcher started, which must be `processCount`. They all call it. It
/// starts MPI unless the application has, and then ends it when the process exits.
Result<std::shared_ptr<Communicator>> launchedProcesses(uint32_t processCount);

/// The processes of the `MPI_Comm` at `address`, which the caller may free afterwards. They all
/// call it.
Result<std::shared_ptr<Communicator>> adoptCommunicator(const void *address);

/// For a process that cannot read its module, and so cannot know whether others wait for it. If it
/// then exits with a failure and has not loaded MPI, the launcher ends them.
void endJobIfExitFails();

/// The rank that a launcher's environment gives this process, if one started it. It loads nothing.
std::optional<uint32_t> launchedRank();

} // namespace tegula::runtime
