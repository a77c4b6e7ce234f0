#include "runtime/processes/mpi_process.h"

#include "runtime/base/forks.h"
#include "runtime/processes/patience.h"

#include <cstdio>

namespace tegula::runtime {
namespace {

using Handle = MpiLibrary::Handle;

// These are guesses.

/// Between the tending thread's looks: when much is under way, and else.
constexpr std::chrono::microseconds kHurriedRest{200};
constexpr std::chrono::milliseconds kCalmRest{50};
/// It goes on until so many polls in a row have moved nothing.
constexpr int kIdlePolls = 4;
/// How long a process that exits with a failure waits for the others to end too.
constexpr std::chrono::seconds kGrace{3};
/// Enough for all processes to stop polling, once they have heard each other's farewells.
constexpr std::chrono::milliseconds kQuietEnd{40};

} // namespace

Status wrongProcessCount(uint32_t expected, uint32_t actual) {
  return badInput("the module is for ", expected, " processes, but there ",
                  actual == 1 ? "is " : "are ", actual, "; start the command with `mpiexec -n ",
                  expected, "`");
}

Result<MpiProcess *> MpiProcess::get() {
  static std::mutex mutex;
  static MpiProcess *present = nullptr;
  std::scoped_lock lock(mutex);
  if (!present) {
    TEGULA_ASSIGN(MpiLibrary mpi, MpiLibrary::load(Job::ofThisProcess().value_or(Job())));
    std::unique_ptr<MpiProcess> process(new MpiProcess(std::move(mpi)));
    TEGULA_TRY(process->start());
    present = process.release();
  }
  TEGULA_TRY(present->checkCaller());
  return present;
}

Status MpiProcess::start() {
  int isStarted = 0;
  int hasEnded = 0;
  mpi_.initialized(&isStarted);
  mpi_.finalized(&hasEnded);
  forks_ = forkCount;
  hasEnded_ = hasEnded != 0;
  if (hasEnded_)
    return checkCaller();

  if (!isStarted) {
    Watch watch(Watch::overStart());
    TEGULA_TRY(mpi_.check(mpi_.initThread(nullptr, nullptr, mpi_.abi.threadMultiple, &threadLevel_),
                          "cannot start MPI"));
    // MPICH 4.0 takes the errors of all requests for this communicator's.
    mpi_.setErrorHandler(mpi_.abi.world, mpi_.abi.errorsReturn);
    on_exit([](int code, void *self) { static_cast<MpiProcess *>(self)->atExit(code); }, this);
  }
  mpi_.queryThread(&threadLevel_);
  if (isStarted)
    TEGULA_TRY(checkCaller());

  // `MPI_Finalize` first deletes the attributes of this communicator, while all of MPI still works.
  auto atFinalize = [](Handle /*communicator*/, int /*key*/, void *self, void * /*context*/) {
    auto *process = static_cast<MpiProcess *>(self);
    process->leaveAll("it has finalized MPI, or has exited", /*isPatient=*/true);
    process->epitaph_.withdraw();
    return 0;
  };
  auto neverCopy = [](Handle, int, void *, void *, void *, int *isCopied) { return *isCopied = 0; };
  int key = 0;
  mpi_.createKey(neverCopy, atFinalize, &key, nullptr);
  mpi_.setAttribute(mpi_.abi.self, key, this);
  epitaph_.leave();

  if (threadLevel_ >= mpi_.abi.threadMultiple)
    startTending();
  return {};
}

Status MpiProcess::checkCaller() const {
  if (forks_ != forkCount)
    return badInput("a forked child cannot use its parent's MPI");
  if (hasEnded_)
    return badInput("MPI has been finalized");
  if (int isMain = 0;
      threadLevel_ < mpi_.abi.threadSerialized && mpi_.isThreadMain(&isMain) == 0 && !isMain)
    return badInput("MPI was started for its main thread only; ask MPI_Init_thread for "
                    "MPI_THREAD_MULTIPLE");
  return {};
}

/// It lets other threads call MPI meanwhile, for whom the other processes may be waiting.
Result<Handle> MpiProcess::duplicate(Handle communicator, std::mutex &mutex) {
  Handle copy = 0;
  Handle request = 0;
  std::unique_lock lock(mutex);
  int code = mpi_.duplicate(communicator, &copy, &request);
  MpiLibrary::Envelope envelope;
  Patience patience;
  for (int isDone = 0; code == 0 && !isDone; code = mpi_.test(&request, &isDone, &envelope)) {
    lock.unlock();
    patience.pause();
    lock.lock();
  }
  TEGULA_TRY(mpi_.check(code, "cannot duplicate MPI's communicator"));
  return copy;
}

Result<std::shared_ptr<Channel>> MpiProcess::openChannel(Handle communicator, const char *reason) {
  tendAll();
  std::shared_ptr<std::mutex> mutex =
      threadLevel_ >= mpi_.abi.threadMultiple ? std::make_shared<std::mutex>() : serializer_;
  TEGULA_ASSIGN(Handle data, duplicate(communicator, *mutex));
  TEGULA_ASSIGN(Handle notices, duplicate(communicator, *mutex));
  auto channel = std::make_shared<Channel>(mpi_, data, notices, mutex);

  std::scoped_lock lock(mutex_);
  channels_.push_back(channel);
  // Where this thread may not call MPI, the farewell waits for MPI's end.
  return std::shared_ptr<Channel>(channel.get(), [this, channel, reason](Channel *) {
    if (checkCaller().ok())
      channel->leave(reason);
  });
}

Result<std::shared_ptr<Channel>> MpiProcess::openWorld(uint32_t expectedSize) {
  std::scoped_lock lock(worldMutex_);
  if (!world_) {
    TEGULA_ASSIGN(world_, openChannel(mpi_.abi.world, ""));
  }

  std::optional<Job> job = Job::ofThisProcess();
  if (world_->size() == 1 && job && job->size > 1U)
    return resourceFailure("rank ", job->rank, ": ", mpi_.path, " sees 1 process of the ",
                           *job->size, " that were started, so it does not belong to the launcher",
                           "; use its own mpiexec, or name the launcher's library in ",
                           kMpiLibraryVariable);

  TEGULA_TRY(world_->settle(
      world_->size() == expectedSize ? Status() : wrongProcessCount(expectedSize, world_->size())));
  return openChannel(world_->communicator(), "it has destroyed its module, or has exited");
}

void MpiProcess::startTending() {
  // Signals for the process belong on the application's own threads.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  auto run = [](void *self) -> void * {
    static_cast<MpiProcess *>(self)->tendUntilStopped();
    return nullptr;
  };
  // All works without it, only later.
  if (pthread_t thread = {}; pthread_create(&thread, nullptr, run, this) == 0)
    tender_ = thread;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void MpiProcess::hurry() {
  if (isHurried_.load(std::memory_order_relaxed))
    return;
  std::scoped_lock lock(mutex_);
  isHurried_ = true;
  wakeUp_.notify_one();
}

void MpiProcess::tendUntilStopped() {
  std::unique_lock lock(mutex_);
  while (!isStopped_) {
    if (isHurried_)
      wakeUp_.wait_for(lock, kHurriedRest);
    else
      wakeUp_.wait_for(lock, kCalmRest);
    bool wasHurried = isHurried_;
    lock.unlock();

    bool isMoving = true;
    for (int idleCount = 0; isMoving && idleCount < kIdlePolls;) {
      Clock::time_point start = Clock::now();
      isMoving = tendAll();
      idleCount = Clock::now() - start > kIdlePoll ? 0 : idleCount + 1;
    }

    lock.lock();
    if (wasHurried)
      isHurried_ = isMoving;
  }
}

bool MpiProcess::tendAll() {
  std::scoped_lock lock(mutex_);
  bool isMoving = false;
  std::erase_if(channels_, [&](const std::shared_ptr<Channel> &channel) {
    Channel::Activity activity = channel->tend();
    isMoving |= activity == Channel::Activity::Moving;
    return activity == Channel::Activity::Closed;
  });
  return isMoving;
}

/// Whether all other processes have left too.
bool MpiProcess::leaveAll(std::string_view reason, bool isPatient) {
  if (hasEnded_.exchange(true))
    return true;
  std::unique_lock lock(mutex_);
  isStopped_ = true;
  wakeUp_.notify_one();
  bool areAllLeft = true;
  for (const std::shared_ptr<Channel> &channel : channels_)
    areAllLeft &= channel->leave(reason);
  lock.unlock();
  if (tender_)
    pthread_join(*tender_, nullptr);

  for (Patience patience; areAllLeft && (isPatient || patience.waited() < kGrace);
       patience.pause()) {
    tendAll();
    if (!channels_.empty())
      continue;
    if (mpi_.mayHangAtEnd)
      std::this_thread::sleep_for(kQuietEnd);
    return true;
  }
  return false;
}

void MpiProcess::atExit(int exitCode) {
  if (forks_ != forkCount || hasEnded_)
    return;
  std::string reason = concat("it has exited", exitCode ? concat(" with code ", exitCode) : "");
  if (leaveAll(reason, /*isPatient=*/exitCode == 0)) {
    Watch watch(world_ && mpi_.mayHangAtEnd ? Watch::overEnd(exitCode) : nullptr);
    mpi_.finalize();
    return;
  }

  // It is in the middle of a call, or has failed while the others are busy with something else.
  int rank = 0;
  mpi_.rank(mpi_.abi.world, &rank);
  std::fprintf(stderr, "tegula: error: rank %d: %s, so all processes end\n", rank, reason.c_str());
  std::fflush(nullptr);
  epitaph_.withdraw();
  std::this_thread::sleep_for(kTimeToForward);
  mpi_.abort(mpi_.abi.world, exitCode ? exitCode : static_cast<int>(StatusCode::ResourceFailed));
}

} // namespace tegula::runtime
