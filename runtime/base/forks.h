// A forked child has its parent's objects, but none of its other threads.
#pragma once

#include <pthread.h>

namespace tegula::runtime {

/// How many forks lie behind this process.
inline unsigned forkCount = 0;
[[maybe_unused]] inline const int kCountsForks =
    pthread_atfork(nullptr, nullptr, [] { ++forkCount; });

} // namespace tegula::runtime
