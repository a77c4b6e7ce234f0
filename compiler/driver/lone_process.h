// Lets this process load and run a module for several, with no MPI: for `--tune`, and for `verify`.
//
// It plays one rank among others that are just like it: whatever it sends, it receives.
#pragma once

#include "runtime/processes/communicator.h"

namespace tegula {

std::shared_ptr<runtime::Communicator> makeLoneProcess(uint32_t processCount, uint32_t rank = 0);

} // namespace tegula
