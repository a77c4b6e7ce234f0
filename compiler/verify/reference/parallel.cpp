#include "compiler/verify/reference/parallel.h"

#include <llvm/Support/MathExtras.h>
#include <llvm/Support/Threading.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace tegula::reference {
namespace {

/// A few hundred microseconds, or ten times what it takes to start a thread.
constexpr int64_t kFewestStepsInShare = 1 << 15;
/// With several shares each, a thread that was held up is not waited for long.
constexpr int64_t kSharesForThread = 8;

} // namespace

void shareAmongWorkers(int64_t count, int64_t stepsInItem,
                       llvm::function_ref<Worker()> makeWorker) {
  static const int64_t kCores = llvm::hardware_concurrency().compute_thread_count();
  if (count == 0)
    return;
  int64_t share =
      std::max(llvm::divideCeilSigned(count, kCores * kSharesForThread),
               llvm::divideCeilSigned(kFewestStepsInShare, std::max<int64_t>(stepsInItem, 1)));
  std::vector<Worker> workers(std::min(kCores, llvm::divideCeilSigned(count, share)));
  std::ranges::generate(workers, makeWorker);

  std::atomic<int64_t> next = 0;
  auto work = [&](const Worker &worker) {
    for (int64_t begin = next.fetch_add(share); begin < count; begin = next.fetch_add(share))
      worker(begin, std::min(begin + share, count));
  };
  std::vector<std::jthread> others;
  for (size_t number = 1; number < workers.size(); ++number)
    others.emplace_back(work, std::cref(workers[number]));
  work(workers.front());
}

} // namespace tegula::reference
