#include "tools/tegula/process_setup.h"

#include "runtime/base/status.h"

#include <array>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <fcntl.h>
#include <new>
#include <sys/resource.h>
#include <unistd.h>

namespace tegula::tool {
namespace {

using runtime::StatusCode;

std::optional<int> exitCodeForAll;
volatile std::sig_atomic_t secondsBeforeAbort = 0;

/// Safe in a signal handler.
[[noreturn]] void exitWith(StatusCode code, std::string_view message) {
  [[maybe_unused]] ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(exitCodeForAll.value_or(static_cast<int>(code)));
}

void onFault(int number, siginfo_t *fault, void * /*context*/) {
  if (number == SIGBUS && fault->si_code == BUS_ADRERR)
    exitWith(StatusCode::ResourceFailed,
             "tegula: error: a file that is in use was cut short, or its disk failed\n");
  if (number == SIGABRT)
    sleep(secondsBeforeAbort);
  exitWith(StatusCode::InternalError, "tegula: error: the run crashed. This is a bug in Tegula; "
                                      "the module and its inputs reproduce it\n");
}

void catchFaults() {
  // The fault may be that the stack is used up.
  static std::array<std::byte, size_t{64} << 10> spareStack;
  stack_t stack{.ss_sp = spareStack.data(), .ss_flags = 0, .ss_size = spareStack.size()};
  sigaltstack(&stack, nullptr);

  struct sigaction action{};
  action.sa_sigaction = onFault;
  action.sa_flags = SA_ONSTACK | SA_SIGINFO;
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT})
    sigaction(number, &action, nullptr);
}

/// Otherwise the next file to be opened would take a closed stream's number, and get its text.
/// Writes to these stand-ins fail, as they would have.
void fillClosedStreams() {
  for (int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0)
      open("/dev/null", O_RDONLY);
}

/// Each output stays open until all are written, and a training step has thousands.
void allowManyFiles() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
    return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

} // namespace

void setUpProcess(std::optional<int> onlyExitCode) {
  exitCodeForAll = onlyExitCode;
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::set_new_handler(
      [] { exitWith(StatusCode::ResourceFailed, "tegula: error: out of memory\n"); });
  catchFaults();
  fillClosedStreams();
  allowManyFiles();
}

void doubtAborts() {
  // Open MPI's launcher takes about one, and Hydra up to three (see `Epitaph`).
  secondsBeforeAbort = 5;
}

} // namespace tegula::tool

/// What `std::terminate` calls. The C++ library's own would bring in 45 KB of name demangling.
void __gnu_cxx::__verbose_terminate_handler() {
  std::abort();
}
