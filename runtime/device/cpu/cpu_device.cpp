#include "runtime/device/cpu/cpu_device.h"

#include "format/kernel_abi.h"
#include "runtime/base/topology.h"
#include "runtime/device/float_mode.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

namespace tegula::runtime {
namespace {

// These three are guesses, not tuned.

/// Outlasts the serial stretches of a call, and the gap between calls in a loop.
constexpr std::chrono::milliseconds kSpinTime{2};
/// A waiting thread offers its CPU this often, in case the thread that it waits for needs it.
constexpr int kSpinsBetweenYields = 1024;
/// Each time, a waiting caller looks at so many of its workers for one that has lost its CPU.
constexpr size_t kLooksBetweenYields = 8;

constexpr size_t kStackBytes = 4 * format::kKernelStackBytes;

/// A thread's invitations have a bit for each board, modulo this, and two more.
constexpr size_t kBoardBits = 30;
constexpr uint32_t kAsleep = 1U << kBoardBits;
constexpr uint32_t kStop = 2 * kAsleep;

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

/// A thread, as the others see it.
struct alignas(kSharingBytes) Worker {
  /// A thread that is `Held` is busy, and stays so while another looks at it or moves it.
  enum class Activity : uint8_t { Idle, Busy, Held };

  void startWork() { activity.store(Activity::Busy, std::memory_order_release); }
  void finishWork() {
    while (!change(Activity::Busy, Activity::Idle))
      sched_yield();
  }
  bool change(Activity from, Activity to) {
    return activity.load(std::memory_order_relaxed) == from &&
           activity.compare_exchange_strong(from, to);
  }

  /// Calls `action` with the thread, if it is busy.
  bool hold(auto action) {
    if (!change(Activity::Busy, Activity::Held))
      return false;
    action(handle);
    activity = Activity::Busy;
    return true;
  }

  std::atomic<Activity> activity = Activity::Idle;
  pthread_t handle = {};
};

/// Offers the CPU and spins once more. If `other` is busy and gets no time meanwhile, it is brought
/// here. False unless `isDone`.
bool waitOrHelp(Worker *other, auto isDone) {
  sched_yield();
  int64_t nanoseconds = -1;
  if (other)
    other->hold([&](pthread_t thread) { nanoseconds = cpuNanosecondsOf(thread); });
  if (spinUntil(isDone))
    return true;

  if (other && nanoseconds >= 0)
    other->hold([&](pthread_t thread) {
      if (cpuNanosecondsOf(thread) == nanoseconds)
        bringToThisCpu(thread);
    });
  return false;
}

struct Thread : Worker {
  void send(uint32_t bit) {
    if (invitations.fetch_or(bit) == kAsleep)
      invitations.notify_one();
  }

  /// Waits for invitations and takes them. Meanwhile it looks after `caller`, if that is given.
  uint32_t receive(Worker *caller) {
    auto isInvited = [&] { return invitations.load(std::memory_order_relaxed) != 0; };
    if (!spinUntil(isInvited)) {
      auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      while (!isInvited() && !waitOrHelp(caller, isInvited))
        if (uint32_t none = 0; std::chrono::steady_clock::now() >= deadline &&
                               invitations.compare_exchange_strong(none, kAsleep))
          invitations.wait(kAsleep);
    }
    return invitations.exchange(0) & ~kAsleep;
  }

  CpuDevice *device = nullptr;
  size_t number = 0;
  alignas(kSharingBytes) std::atomic<uint32_t> invitations = 0;
};

struct Board final : TileBoard {
  Board(std::span<std::unique_ptr<Thread>> threads, size_t number)
      : threads(threads), bit(1U << number % kBoardBits) {}

  void invite(size_t thread) override { threads[thread]->send(bit); }
  bool borrow() { return !isBorrowed.exchange(true, std::memory_order_acquire); }

  std::span<std::unique_ptr<Thread>> threads;
  uint32_t bit;
  /// Where the caller was when it last posted a launch.
  std::atomic<int> callerCpu = -1;
  Worker caller;
  std::atomic<bool> isBorrowed = false;
  /// The first thread after those of the team that has it.
  std::atomic<size_t> endThread = 0;
};

/// The devices of this process, by their CPUs and whether threads are pinned to those.
struct Registry {
  /// It also guards the growth of each device.
  std::mutex mutex;
  std::map<std::pair<std::vector<int>, bool>, std::weak_ptr<CpuDevice>> devices;
};

/// A forked child starts another: it has none of the threads, and the mutex may be locked.
Registry *&registry() {
  static Registry *present = [] {
    pthread_atfork(nullptr, nullptr, [] { registry() = new Registry; });
    return new Registry;
  }();
  return present;
}
[[maybe_unused]] const Registry *const kMadeBeforeAnyFork = registry();

} // namespace

/// Threads and boards are only ever added, so workers find them without a lock.
class CpuDevice {
public:
  CpuDevice(const std::vector<int> &cpus, bool isPinned)
      : cpus_(cpus), isPinned_(isPinned), nearbyCpus_(cpusSharingCaches(cpus)) {}
  ~CpuDevice() {
    for (size_t number = 0; number < threadCount_; ++number)
      threads_[number]->send(kStop);
    for (size_t number = 0; number < threadCount_; ++number)
      pthread_join(threads_[number]->handle, nullptr);
  }

  [[nodiscard]] bool isInherited() const { return registry_ != registry(); }
  Board &board(size_t number) {
    if (number >= boardCount_.load(std::memory_order_acquire)) {
      std::scoped_lock lock(registry_->mutex);
      for (; boardCount_ <= number; ++boardCount_)
        boards_[boardCount_] = std::make_unique<Board>(threads_, boardCount_);
    }
    return *boards_[number];
  }

  /// Gives the first of `count` threads in a row. That is `wanted`, unless they are pinned or it
  /// takes more threads than there are cores.
  Result<size_t> findThreads(size_t wanted, size_t count) {
    std::scoped_lock lock(registry_->mutex);
    if (wanted != 0 && coreCount_ == 0)
      coreCount_ = std::min(usableCoreCount(cpus_), kMostWorkers);
    size_t limit = isPinned_ ? count : std::max({coreCount_, threadCount_ + 1, count + 1}) - 1;
    size_t first = std::min(wanted % limit, limit - count);
    while (threadCount_ < first + count)
      TEGULA_TRY(startThread());
    return first;
  }

  void work(Board &board, const TileBoard::Posting &posting, size_t worker, size_t cpu) {
    bool isKnown = cpu < nearbyCpus_.size();
    board.work(posting, worker, isKnown ? cpu : 0, nearbyCpus_[isKnown ? cpu : 0]);
  }

private:
  Status startThread();
  void serve(Thread &self);
  Worker *help(Thread &self, Board &board);

  std::vector<int> cpus_;
  bool isPinned_;
  std::vector<std::vector<int>> nearbyCpus_;
  Registry *registry_ = registry();
  /// Found when teams first run side by side.
  size_t coreCount_ = 0;
  size_t threadCount_ = 0;
  std::atomic<size_t> boardCount_ = 0;
  std::array<std::unique_ptr<Thread>, kMostWorkers> threads_;
  std::array<std::unique_ptr<Board>, kMostWorkers> boards_;
};

Status CpuDevice::startThread() {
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

  Thread &thread = *(threads_[threadCount_] = std::make_unique<Thread>());
  thread.device = this;
  thread.number = threadCount_;
  auto start = [](void *argument) -> void * {
    auto *self = static_cast<Thread *>(argument);
    self->device->serve(*self);
    return nullptr;
  };
  int error = pthread_create(&thread.handle, &attributes, start, &thread);

  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
  if (error != 0)
    return systemError(error, concat("cannot start ", counted(threadCount_ + 2, "thread")));

  if (!isPinned_ && allowedCpus() != cpus_)
    confineThread(thread.handle, cpus_);
  Status status =
      isPinned_ ? pinThread(thread.handle, cpus_[(threadCount_ + 1) % cpus_.size()]) : Status();
  if (status.ok()) {
    ++threadCount_;
  } else {
    thread.send(kStop);
    pthread_join(thread.handle, nullptr);
  }
  return status;
}

void CpuDevice::serve(Thread &self) {
  StandardFloatMode mode;
  Worker *caller = nullptr;
  for (uint32_t bits = 0; bits < kStop; bits = self.receive(caller))
    for (; bits != 0; bits &= bits - 1)
      for (size_t number = std::countr_zero(bits); number < boardCount_; number += kBoardBits)
        caller = help(self, *boards_[number]);
}

/// The caller looks after all the others, and the first of them after the caller: it is given that.
Worker *CpuDevice::help(Thread &self, Board &board) {
  std::optional<TileBoard::Posting> posting = board.read();
  if (!posting || self.number - posting->firstThread >= posting->workerCount - 1)
    return nullptr;
  size_t worker = 1 + self.number - posting->firstThread;

  // Linux often wakes two threads on one CPU, and then takes hundreds of milliseconds to part them.
  auto leaveCallersCpu = [&] {
    int cpu = sched_getcpu();
    if (cpu < 0 || cpu != board.callerCpu.load(std::memory_order_relaxed))
      return cpu;
    leaveCpu(cpu, posting->workerCount);
    return sched_getcpu();
  };
  int cpu = leaveCallersCpu();
  self.startWork();
  work(board, *posting, worker, cpu);
  self.finishWork();
  leaveCallersCpu();
  return worker == 1 ? &board.caller : nullptr;
}

Result<Team> Team::create(size_t workerCount, std::span<const int> cpus) {
  if (workerCount < 1 || workerCount > kMostWorkers)
    return badInput("expected 1 to ", kMostWorkers, " threads, got ", workerCount);
  Team team;
  team.workerCount_ = workerCount;
  if (workerCount == 1)
    return team;

  bool isPinned = !cpus.empty();
  std::vector<int> places = isPinned ? std::vector(cpus.begin(), cpus.end()) : allowedCpus();
  {
    std::scoped_lock lock(registry()->mutex);
    std::erase_if(registry()->devices, [](const auto &entry) { return entry.second.expired(); });
    std::weak_ptr<CpuDevice> &shared = registry()->devices[{places, isPinned}];
    team.device_ = shared.lock();
    if (!team.device_) {
      team.device_.reset(new CpuDevice(places, isPinned), [](CpuDevice *device) {
        if (!device->isInherited())
          delete device;
      });
      shared = team.device_;
    }
  }
  team.device_->board(0); // So that the first launch allocates nothing.
  TEGULA_TRY(team.device_->findThreads(0, workerCount - 1).status());
  return team;
}

bool Team::borrowBoard() {
  if (!device_ || device_->isInherited())
    return false;
  if (device_->board(board_).borrow())
    return true;

  size_t endThread = 0;
  for (size_t number = 0; number < kMostWorkers; ++number) {
    if (device_->board(number).borrow()) {
      Result<size_t> first = device_->findThreads(endThread, workerCount_ - 1);
      board_ = number;
      firstThread_ = first.ok() ? *first : 0;
      return true;
    }
    endThread = device_->board(number).endThread.load(std::memory_order_relaxed);
  }
  return false;
}

void Team::runOnBoard(int64_t tileCount, TileBoard::Task task, void *context,
                      Interruption *interruption) {
  Board &board = device_->board(board_);
  board.endThread.store(firstThread_ + workerCount_ - 1, std::memory_order_relaxed);
  int cpu = sched_getcpu();
  if (cpu != board.callerCpu.load(std::memory_order_relaxed))
    board.callerCpu.store(cpu, std::memory_order_relaxed);
  board.caller.handle = pthread_self();
  board.caller.startWork();

  auto workerCount = static_cast<uint32_t>(std::min<int64_t>(workerCount_, tileCount));
  TileBoard::Posting posting{0, tileCount, workerCount, firstThread_};
  board.post(posting, task, context);
  device_->work(board, posting, 0, cpu);

  std::span others = board.threads.subspan(firstThread_, workerCount - 1);
  size_t turn = 0;
  auto nextBusy = [&]() -> Worker * {
    for (size_t look = 0; look < kLooksBetweenYields; ++look)
      if (Thread &other = *others[turn++ % others.size()]; other.activity == Worker::Activity::Busy)
        return &other;
    return nullptr;
  };
  auto isDone = [&] { return board.isDone(); };
  if (!spinUntil(isDone))
    while (!waitOrHelp(nextBusy(), isDone))
      if (interruption && interruption->shouldStop())
        for (const std::unique_ptr<Thread> &other : others)
          other->hold(Interruption::alert);

  board.caller.finishWork();
  board.isBorrowed.store(false, std::memory_order_release);
}

} // namespace tegula::runtime
