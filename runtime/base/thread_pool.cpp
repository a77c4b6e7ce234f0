#include "runtime/base/thread_pool.h"

#include "format/kernel_abi.h"
#include "runtime/base/topology.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <sched.h>

namespace tegula::runtime {
namespace {

// These three are guesses, not tuned.

/// A claim takes this part of what is left of a share: few claims, and small ones at the end.
constexpr uint32_t kClaimDivisor = 4;
/// Outlasts the serial stretches of a call, and the gap between calls in a loop.
constexpr std::chrono::milliseconds kSpinTime{2};
/// A waiting thread offers its CPU this often, in case the thread that it waits for needs it.
constexpr int kSpinsBetweenYields = 1024;

constexpr int64_t kMostTilesInJob = std::numeric_limits<uint32_t>::max();
constexpr size_t kStackBytes = 4 * format::kKernelStackBytes;

/// Spins for some tens of microseconds at most.
bool spinUntil(auto isDone) {
  for (int spin = 0; spin < kSpinsBetweenYields; ++spin) {
    if (isDone())
      return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
  }
  return false;
}

} // namespace

Result<std::unique_ptr<ThreadPool>> ThreadPool::create(size_t workerCount,
                                                       std::span<const int> cpus) {
  if (workerCount < 1 || workerCount > kMostWorkers)
    return badInput("expected 1 to ", kMostWorkers, " threads, got ", workerCount);

  std::unique_ptr<ThreadPool> pool(new ThreadPool(workerCount));
  for (size_t index = 1; index < workerCount; ++index) {
    Worker &worker = pool->workers_[index];
    TEGULA_TRY(pool->startThread(worker));
    if (!cpus.empty())
      TEGULA_TRY(pinThread(worker.thread, cpus[index % cpus.size()]));
  }
  return pool;
}

Status ThreadPool::startThread(Worker &worker) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);

  // Signals for the process belong on the application's own threads. Faults stay where they occur.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGPROF})
    sigdelset(&blocked, fault);
  Interruption::removeAlertsFrom(blocked);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);

  worker.pool = this;
  auto start = [](void *argument) -> void * {
    auto *self = static_cast<Worker *>(argument);
    self->pool->serve(self - self->pool->workers_.data());
    return nullptr;
  };
  int error = pthread_create(&worker.thread, &attributes, start, &worker);

  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
  if (error != 0)
    return systemError(error, concat("cannot start ", counted(workerCount(), "thread")));
  ++threadCount_;
  return {};
}

ThreadPool::~ThreadPool() {
  isStopping_ = true;
  wakeSleepers();
  for (size_t index = 1; index <= threadCount_; ++index)
    pthread_join(workers_[index].thread, nullptr);
}

void ThreadPool::Worker::finishWork() {
  for (Activity busy = Activity::Busy; !activity.compare_exchange_strong(busy, Activity::Idle);
       busy = Activity::Busy)
    sched_yield();
}

bool ThreadPool::Worker::hold(auto action) {
  Activity busy = Activity::Busy;
  if (activity.load(std::memory_order_relaxed) != busy ||
      !activity.compare_exchange_strong(busy, Activity::Held))
    return false;
  action(thread);
  activity = Activity::Busy;
  return true;
}

/// Offers the CPU and spins once more. If one of `others` is busy and gets no time meanwhile, it is
/// brought here. False unless `isDone`.
bool ThreadPool::waitOrHelp(std::span<Worker> others, auto isDone) {
  sched_yield();
  int64_t nanoseconds = 0;
  auto straggler = std::ranges::find_if(others, [&](Worker &other) {
    return other.hold([&](pthread_t thread) { nanoseconds = cpuNanosecondsOf(thread); });
  });
  if (spinUntil(isDone))
    return true;

  if (straggler != others.end())
    straggler->hold([&](pthread_t thread) {
      if (nanoseconds >= 0 && cpuNanosecondsOf(thread) == nanoseconds)
        bringToThisCpu(thread);
    });
  return false;
}

void ThreadPool::run(int64_t tileCount, Task task, void *context, Interruption *interruption) {
  if (tileCount > 0 && (tileCount == 1 || workerCount() == 1)) {
    task(context, 0, 0, tileCount);
    return;
  }

  Worker &caller = workers_.front();
  for (int64_t firstTile = 0; firstTile < tileCount;) {
    int64_t count = std::min(tileCount - firstTile, kMostTilesInJob);
    job_.task = task;
    job_.context = context;
    job_.firstTile = firstTile;
    caller.thread = pthread_self();
    caller.activity.store(Activity::Busy, std::memory_order_release);
    deal(count);

    drainAll(0);
    auto isDone = [&] { return job_.unfinishedTiles.load(std::memory_order_acquire) == 0; };
    std::span others = std::span(workers_).subspan(1);
    if (!spinUntil(isDone))
      while (!waitOrHelp(others, isDone))
        if (interruption && interruption->shouldStop())
          for (Worker &other : others)
            other.hold(Interruption::alert);
    caller.finishWork();
    firstTile += count;
  }
}

void ThreadPool::deal(uint32_t tileCount) {
  job_.unfinishedTiles.store(tileCount, std::memory_order_relaxed);
  if (int cpu = sched_getcpu(); cpu != callerCpu_.load(std::memory_order_relaxed))
    callerCpu_.store(cpu, std::memory_order_relaxed);

  uint32_t evenShare = tileCount / workerCount();
  uint32_t leftOver = tileCount % workerCount();
  uint32_t begin = 0;
  for (size_t index = 0; begin < tileCount; ++index) {
    uint32_t end = begin + evenShare + (index < leftOver ? 1 : 0);
    workers_[index].share.store({begin, end}, std::memory_order_release);
    begin = end;
  }

  // Either a worker on its way to sleep sees the shares, or this sees its flag.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (hasSleepers_.load(std::memory_order_relaxed))
    wakeSleepers();
}

/// Claims and does tiles of the owner's share until it is empty. A worker that is late may find the
/// next job's tiles there, which is just as good: it learns what the job is only after claiming.
void ThreadPool::drain(size_t worker, size_t owner) {
  std::atomic<Range> &share = workers_[owner].share;
  uint32_t doneTiles = 0;
  Range rest = share.load(std::memory_order_relaxed);
  while (rest.size() != 0) {
    uint32_t count = std::max<uint32_t>(rest.size() / kClaimDivisor, 1);
    uint32_t split = worker == owner ? rest.begin + count : rest.end - count;
    Range front{rest.begin, split};
    Range back{split, rest.end};
    auto [claimed, left] = worker == owner ? std::pair(front, back) : std::pair(back, front);
    if (!share.compare_exchange_weak(rest, left, std::memory_order_acquire))
      continue;

    job_.task(job_.context, worker, job_.firstTile + claimed.begin, job_.firstTile + claimed.end);
    doneTiles += count;
    rest = left;
  }
  if (doneTiles != 0)
    job_.unfinishedTiles.fetch_sub(doneTiles, std::memory_order_release);
}

void ThreadPool::drainAll(size_t worker) {
  for (size_t owner = worker; owner < workerCount(); ++owner)
    drain(worker, owner);
  for (size_t owner = 0; owner < worker; ++owner)
    drain(worker, owner);
}

void ThreadPool::serve(size_t worker) {
  while (!isStopping_.load(std::memory_order_relaxed)) {
    if (!spinForTiles(worker))
      sleep();
    leaveCallersCpu();
    workers_[worker].activity.store(Activity::Busy, std::memory_order_release);
    drainAll(worker);
    workers_[worker].finishWork();
    leaveCallersCpu();
  }
}

/// Linux often wakes two threads on one CPU, and then takes hundreds of milliseconds to part them.
void ThreadPool::leaveCallersCpu() {
  if (int cpu = sched_getcpu(); cpu >= 0 && cpu == callerCpu_.load(std::memory_order_relaxed))
    leaveCpu(cpu, workerCount());
}

/// False if none came in time.
bool ThreadPool::spinForTiles(size_t worker) {
  auto isNeeded = [&] {
    return workers_[worker].share.load(std::memory_order_relaxed).size() != 0 ||
           isStopping_.load(std::memory_order_relaxed);
  };
  if (spinUntil(isNeeded))
    return true;

  auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  // The caller looks after all the others, and the first of them after the caller.
  std::span caller = std::span(workers_).first(worker == 1 ? 1 : 0);
  while (std::chrono::steady_clock::now() < deadline)
    if (waitOrHelp(caller, isNeeded))
      return true;
  return false;
}

void ThreadPool::sleep() {
  uint32_t wakeUps = wakeUps_;
  hasSleepers_ = true;
  auto hasTiles = [](const Worker &worker) { return worker.share.load().size() != 0; };
  if (!isStopping_ && std::ranges::none_of(workers_, hasTiles))
    wakeUps_.wait(wakeUps);
}

void ThreadPool::wakeSleepers() {
  hasSleepers_ = false;
  ++wakeUps_;
  wakeUps_.notify_all();
}

} // namespace tegula::runtime
