// Lets `--tune` time the kernels of a module for several processes in this one.
//
// Only kernels are timed, and all processes run the same ones. So this process plays rank 0 among
// others that are just like it: whatever it sends, it receives.
#pragma once

#include "runtime/processes/communicator.h"

namespace tegula {

std::shared_ptr<runtime::Communicator> makeLoneProcess(uint32_t processCount);

} // namespace tegula
