// A fork-join pool for launches that last from a microsecond to minutes.
//
// `run` deals the tiles out in equal, contiguous shares, one for each worker, the caller being
// worker 0. A worker claims tiles from the front of its own share, so consecutive launches find
// their rows in the same core's cache. When that is empty it claims from the back of the others, so
// fast and slow cores finish together.
//
// A launch ends when its tiles are done, not when every worker has reported. A worker that is
// asleep or has lost its CPU therefore holds up nothing but the tiles that it has claimed. Linux
// would leave it waiting behind another program for milliseconds, so a thread that has nothing to
// do brings it over to its own CPU.
//
// An idle worker spins on its own share, which makes the hand-off a few cache misses, and goes to
// sleep after a while.
#pragma once

#include "runtime/base/interruption.h"

#include <atomic>
#include <pthread.h>
#include <span>
#include <vector>

namespace tegula::runtime {

class ThreadPool {
public:
  static constexpr size_t kMostWorkers = 1024;

  /// Does the tiles from `firstTile` up to `endTile`. No two threads are the same `worker`.
  using Task = void (*)(void *context, size_t worker, int64_t firstTile, int64_t endTile);

  /// Starts `workerCount - 1` threads. Worker `i` is pinned to `cpus[i % cpus.size()]`, if there
  /// are any, except for the caller.
  static Result<std::unique_ptr<ThreadPool>> create(size_t workerCount,
                                                    std::span<const int> cpus = {});
  ~ThreadPool();

  [[nodiscard]] size_t workerCount() const { return workers_.size(); }

  /// Returns when every tile has been done once. One thread at a time may call it. While it waits
  /// for the other workers it serves `interruption`, and alerts them if they must stop.
  void run(int64_t tileCount, Task task, void *context, Interruption *interruption = nullptr);

private:
  /// Two cache lines, because CPUs fetch them in pairs.
  static constexpr size_t kSharingBytes = 128;

  /// Tiles, counted from the job's `firstTile`. Both ends change in one atomic step.
  struct alignas(uint64_t) Range {
    uint32_t begin = 0;
    uint32_t end = 0;

    [[nodiscard]] uint32_t size() const { return end - begin; }
  };

  /// A thread that is `Held` is busy, and stays so while another looks at it or moves it.
  enum class Activity : uint8_t { Idle, Busy, Held };

  struct alignas(kSharingBytes) Worker {
    std::atomic<Range> share;
    alignas(kSharingBytes) std::atomic<Activity> activity = Activity::Idle;
    ThreadPool *pool = nullptr;
    pthread_t thread = {};

    void finishWork();
    /// Calls `action` with the thread, if it is busy.
    bool hold(auto action);
  };

  /// A worker reads this only while it holds claimed tiles, which keeps the job from ending.
  struct alignas(kSharingBytes) Job {
    Task task = nullptr;
    void *context = nullptr;
    int64_t firstTile = 0;
    std::atomic<uint32_t> unfinishedTiles = 0;
  };

  explicit ThreadPool(size_t workerCount) : workers_(workerCount) {}
  Status startThread(Worker &worker);

  void deal(uint32_t tileCount);
  void drain(size_t worker, size_t owner);
  void drainAll(size_t worker);
  void serve(size_t worker);
  bool spinForTiles(size_t worker);
  bool waitOrHelp(std::span<Worker> others, auto isDone);
  void leaveCallersCpu();
  void sleep();
  void wakeSleepers();

  Job job_;
  std::vector<Worker> workers_;
  size_t threadCount_ = 0;
  std::atomic<bool> isStopping_ = false;
  std::atomic<bool> hasSleepers_ = false;
  std::atomic<uint32_t> wakeUps_ = 0;
  /// Where the caller was when it last dealt tiles.
  std::atomic<int> callerCpu_ = -1;
};

} // namespace tegula::runtime
