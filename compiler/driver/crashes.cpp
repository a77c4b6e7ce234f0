#include "compiler/driver/crashes.h"

#include "compiler/ir/dialect/diagnostics.h"

#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/raw_ostream.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <new>
#include <sys/resource.h>
#include <unistd.h>

namespace tegula {
namespace {

/// Room for the deepest nesting that a model may have. Linux lets the first thread's stack grow to
/// 128 MiB, whatever its limit was when the process started.
constexpr rlim_t kStackBytes = rlim_t{96} << 20;
constexpr size_t kHandlerStackBytes = size_t{1} << 20;
constexpr unsigned kReportSeconds = 5;

std::function<int(const char *)> &reporter() {
  static std::function<int(const char *)> report;
  return report;
}

[[noreturn]] void die(const char *cause) {
  static std::atomic<pid_t> reportingThread = 0;
  pid_t earlier = 0;
  if (!reportingThread.compare_exchange_strong(earlier, gettid())) {
    if (earlier != gettid())
      sleep(kReportSeconds);
    _exit(static_cast<int>(Fault::Bug));
  }

  std::signal(SIGALRM, [](int) { _exit(static_cast<int>(Fault::Bug)); });
  alarm(kReportSeconds);
  _exit(reporter()(cause));
}

[[noreturn]] void dieOfNoMemory() {
  llvm::errs() << "tegula: error: the compiler ran out of memory\n";
  _exit(static_cast<int>(Fault::Resource));
}

void enlargeStack() {
  rlimit limit{};
  if (getrlimit(RLIMIT_STACK, &limit) != 0)
    return;
  limit.rlim_cur = std::min(kStackBytes, limit.rlim_max);
  setrlimit(RLIMIT_STACK, &limit);
}

void handleSignals() {
  // A handler for an overflow of the stack needs a stack of its own.
  static std::array<char, kHandlerStackBytes> handlerStack;
  stack_t stack = {.ss_sp = handlerStack.data(), .ss_flags = 0, .ss_size = handlerStack.size()};
  sigaltstack(&stack, nullptr);

  struct sigaction action = {};
  action.sa_handler = [](int number) { die(sigdescr_np(number)); };
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP})
    sigaction(number, &action, nullptr);

  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

} // namespace

void handleCrashes(std::function<int(const char *)> report) {
  reporter() = std::move(report);
  enlargeStack();
  handleSignals();

  std::set_new_handler(dieOfNoMemory);
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { dieOfNoMemory(); });
  llvm::install_fatal_error_handler([](void *, const char *reason, bool) { die(reason); });
}

} // namespace tegula
