// Makes every way in which the process can fail a message and an exit code.
#pragma once

#include <optional>

namespace tegula::tool {

/// A full disk or a closed pipe becomes a failed write, running out of memory exit 3, and a fault
/// exit 4. Signals that ask the process to stop keep their meaning. `onlyExitCode` takes the
/// place of both codes.
void setUpProcess(std::optional<int> onlyExitCode = std::nullopt);

/// For one of several processes. MPI may abort this one because another has died in the middle of a
/// message. An abort then first gives the launcher time to end the job, and to blame the other.
void doubtAborts();

} // namespace tegula::tool
