// How many threads this process can keep busy.
//
// Two hardware threads of one core share its vector units, so a second worker there adds hand-offs
// and no arithmetic. A container may also see every CPU of its host but be allowed the time of only
// a few, and workers beyond those get the whole process throttled.
#pragma once

#include "runtime/base/status.h"

#include <filesystem>
#include <pthread.h>
#include <span>
#include <vector>

namespace tegula::runtime {

/// The CPUs that the calling thread may run on.
std::vector<int> allowedCpus();

/// The number of physical cores among `cpus`, or the cgroup's quota rounded up if that is less.
/// `root` is where "sys" and "proc" are.
size_t usableCoreCount(std::span<const int> cpus, const std::filesystem::path &root = "/");

Status pinThread(pthread_t thread, int cpu);

} // namespace tegula::runtime
