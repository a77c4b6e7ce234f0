// What Hydra, the launcher of MPICH, leaves undone when a process ends early.
//
// Open MPI's launcher ends the job whenever a process ends without finalizing MPI, and names its
// rank. Hydra names only its process id. And if the process had not yet started MPI, Hydra does
// nothing at all, so that the others wait in `MPI_Init` for ever.
//
// Under any other launcher, all that is here does nothing.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <pthread.h>

namespace tegula::runtime {

/// Has the launcher end all processes, and exit with the code.
void endHydraJob(int exitCode);

/// While it lives, a thread looks each second whether to end the job. It is for the time in a call
/// of MPI that cannot be given up.
class Watch {
public:
  /// It gets the seconds that have passed.
  using Look = std::function<void(uint32_t)>;

  /// Ends the job if a process of this machine is gone, or those of others take too long.
  static Look overStart();
  /// For when all processes have done their work: ends the job if it does not end by itself.
  static Look overEnd(int exitCode);

  /// An empty `look` does nothing.
  explicit Watch(Look look);
  Watch(const Watch &) = delete;
  ~Watch();

private:
  void run();

  Look look_;
  std::optional<pthread_t> thread_;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool hasEnded_ = false;
};

/// A line with this process's rank, for the case that it dies. One that is killed can print
/// nothing, so a shell waits for the end of a socket to it, and prints the line then.
class Epitaph {
public:
  void leave();
  /// For a process that ends in order.
  void withdraw();

private:
  int socket_ = -1;
};

} // namespace tegula::runtime
