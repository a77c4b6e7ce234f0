// How many threads this process can keep busy, and where they run.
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

/// For each possible number of a CPU, some of the other `cpus` that share its last-level cache.
std::vector<std::vector<int>> cpusSharingCaches(std::span<const int> cpus,
                                                const std::filesystem::path &root = "/");

/// False if the thread may use none of them.
bool confineThread(pthread_t thread, std::span<const int> cpus);
Status pinThread(pthread_t thread, int cpu);

/// These two move a thread at once, where its affinity allows, and leave that as it was. The
/// calling thread leaves `cpu` only if it may run on `cpuCount` of them.
void leaveCpu(int cpu, size_t cpuCount);
void bringToThisCpu(pthread_t thread);

/// How long the thread has run, or -1 if that cannot be told.
int64_t cpuNanosecondsOf(pthread_t thread);

} // namespace tegula::runtime
