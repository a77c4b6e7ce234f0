#include "runtime/device/parallel_loading.h"

#include "runtime/base/topology.h"

#include <algorithm>
#include <atomic>
#include <pthread.h>
#include <vector>

namespace tegula::runtime {
namespace {

/// Guesses. Each thread has a compiler's memory, and starting one is not worth a few kernels.
constexpr size_t kMostThreads = 16;
constexpr size_t kFewestKernelsForThread = 4;

struct Loading {
  const std::function<Status(size_t)> &load;
  std::vector<Status> outcomes;
  std::atomic<size_t> next = 0;
};

void *work(void *shared) {
  auto &[load, outcomes, next] = *static_cast<Loading *>(shared);
  for (size_t number = next++; number < outcomes.size(); number = next++) {
    outcomes[number] = load(number);
    if (!outcomes[number].ok())
      next = outcomes.size();
  }
  return nullptr;
}

} // namespace

Status loadInParallel(size_t count, const std::function<Status(size_t)> &load) {
  Loading loading{load, std::vector<Status>(count)};
  size_t threadCount =
      std::min({count / kFewestKernelsForThread, allowedCpus().size(), kMostThreads});
  std::vector<pthread_t> helpers;
  pthread_t helper = {};
  while (helpers.size() + 1 < threadCount && pthread_create(&helper, nullptr, work, &loading) == 0)
    helpers.push_back(helper);

  work(&loading);
  for (pthread_t started : helpers)
    pthread_join(started, nullptr);
  for (const Status &outcome : loading.outcomes)
    TEGULA_TRY(outcome);
  return {};
}

} // namespace tegula::runtime
