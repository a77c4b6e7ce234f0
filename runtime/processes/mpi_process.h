// MPI in this process, from its start to its end.
//
// MPI moves bytes only while somebody calls it, and the thread that makes a call may be in a kernel
// for long. So where MPI allows threads, one more *tends* all channels: often while much is under
// way, and else just often enough to stop a call that has failed elsewhere.
//
// `MPI_Finalize` waits for all processes, so one that ends early would leave the others waiting for
// its messages. Before it, this process says farewell on every channel, whoever started MPI.
#pragma once

#include "runtime/processes/channel.h"
#include "runtime/processes/hydra.h"

#include <condition_variable>

namespace tegula::runtime {

class MpiProcess {
public:
  /// Loads and starts MPI the first time, unless the application has. It is never destroyed.
  static Result<MpiProcess *> get();

  [[nodiscard]] const MpiLibrary &library() const { return mpi_; }
  /// Whether this thread may call MPI now.
  [[nodiscard]] Status checkCaller() const;

  /// Among the processes of a communicator, which all call this. When its last user lets go, it
  /// says farewell with `reason`, which must be a literal.
  Result<std::shared_ptr<Channel>> openChannel(MpiLibrary::Handle communicator, const char *reason);

  /// Among all that the launcher started. It stays open, and so tells of a process that has exited.
  Result<std::shared_ptr<Channel>> openWorld(uint32_t expectedSize);

  /// Makes the tending thread look now, and often until nothing is under way.
  void hurry();

private:
  explicit MpiProcess(MpiLibrary mpi) : mpi_(std::move(mpi)) {}
  Status start();
  Result<MpiLibrary::Handle> duplicate(MpiLibrary::Handle communicator, std::mutex &mutex);
  void startTending();
  void tendUntilStopped();
  /// Whether any is moving bytes. It forgets those that are closed.
  bool tendAll();
  bool leaveAll(std::string_view reason, bool isPatient);
  void atExit(int exitCode);

  MpiLibrary mpi_;
  Epitaph epitaph_;
  int threadLevel_ = 0;
  unsigned forks_ = 0;
  std::atomic<bool> hasEnded_ = false;
  /// What all channels lock, unless MPI takes calls from several threads at once.
  std::shared_ptr<std::mutex> serializer_ = std::make_shared<std::mutex>();

  std::mutex worldMutex_;
  std::shared_ptr<Channel> world_;

  /// For the rest.
  std::mutex mutex_;
  std::vector<std::shared_ptr<Channel>> channels_;
  std::optional<pthread_t> tender_;
  std::condition_variable wakeUp_;
  std::atomic<bool> isHurried_ = false;
  bool isStopped_ = false;
};

/// What a module for `expected` processes fails with among `actual`.
Status wrongProcessCount(uint32_t expected, uint32_t actual);

} // namespace tegula::runtime
