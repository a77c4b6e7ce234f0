#include "compiler/verify/child_process.h"

#include <cerrno>
#include <csignal>
#include <cstring>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace tegula::runtime;

namespace tegula::verify {

Result<std::unique_ptr<ChildProcess>>
ChildProcess::start(const std::function<void(const Descriptor &)> &work) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return systemError(errno, "cannot start a process");
  Descriptor ours(ends[0]);
  Descriptor theirs(ends[1]);

  // If this was inherited as ignored, the child's exit status would be thrown away.
  std::signal(SIGCHLD, SIG_DFL);
  pid_t parent = getpid();
  pid_t id = fork();
  if (id < 0)
    return systemError(errno, "cannot start a process");
  if (id > 0)
    return std::unique_ptr<ChildProcess>(new ChildProcess(id, std::move(ours)));

  // A crash is one of the answers that the parent expects, and needs no core dump.
  prctl(PR_SET_DUMPABLE, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  ours.close();
  if (getppid() == parent)
    work(theirs);
  _exit(0);
}

ChildProcess::~ChildProcess() {
  if (id_ != 0) {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }
}

void ChildProcess::setPatience(double seconds) {
  patienceSeconds_ = static_cast<int64_t>(seconds);
  timeval limit{.tv_sec = patienceSeconds_, .tv_usec = 0};
  setsockopt(socket_.number(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
}

Status ChildProcess::receive(std::span<std::byte> bytes) {
  if (receiveAll(socket_, bytes))
    return {};
  if (errno == EAGAIN)
    return internalError("did not finish in ", patienceSeconds_, " seconds");
  return explainEnd();
}

Status ChildProcess::send(Bytes bytes) {
  return socket_.write(bytes) ? Status() : explainEnd();
}

Status ChildProcess::explainEnd() {
  int ending = 0;
  if (id_ == 0 || waitpid(std::exchange(id_, 0), &ending, 0) < 0 || !WIFSIGNALED(ending))
    return internalError("ended early");
  if (WTERMSIG(ending) == SIGKILL)
    return resourceFailure("the module's process was killed, most likely for lack of memory");
  return internalError("crashed: ", strsignal(WTERMSIG(ending)));
}

bool receiveAll(const Descriptor &socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    errno = 0;
    ssize_t count = read(socket.number(), bytes.data(), bytes.size());
    if (count > 0)
      bytes = bytes.subspan(count);
    else if (errno != EINTR)
      return false;
  }
  return true;
}

} // namespace tegula::verify
