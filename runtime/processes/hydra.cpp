#include "runtime/processes/hydra.h"

#include "runtime/base/status.h"
#include "runtime/base/text.h"
#include "runtime/processes/job.h"

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace tegula::runtime {
namespace {

/// The environment variable with the seconds that processes wait for each other to start MPI.
constexpr const char *kStartLimitVariable = "TEGULA_MPI_START_SECONDS";
/// A guess. One process may compile for minutes while another finds its module in a cache.
constexpr uint32_t kStartLimitSeconds = 600;
/// A guess. It takes milliseconds.
constexpr uint32_t kEndLimitSeconds = 5;

/// The socket to Hydra's agent on this machine, which is how that learns of this process's end.
std::optional<int> hydraSocket() {
  std::optional<uint32_t> socket = numberInVariable("PMI_FD");
  if (!socket || !numberInVariable("MPI_LOCALNRANKS"))
    return std::nullopt;
  // A child of the process has its environment, and may have another file by that number.
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(static_cast<int>(*socket), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      std::cmp_not_equal(peer.pid, launcherProcess()))
    return std::nullopt;
  return static_cast<int>(*socket);
}

std::optional<uint32_t> rankOf(uint32_t process) {
  constexpr std::string_view kName = "PMI_RANK=";
  std::ifstream environment(concat("/proc/", process, "/environ"));
  for (std::string entry; std::getline(environment, entry, '\0');)
    if (entry.starts_with(kName))
      return numberIn<uint32_t>(std::string_view(entry).substr(kName.size()));
  return std::nullopt;
}

/// What to call a process that the agent has started and that has ended. Empty if there is none.
std::string findEnded(const Job &job) {
  uint32_t agent = launcherProcess();
  std::vector<std::optional<uint32_t>> living;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error))
    if (std::optional<uint32_t> process = numberIn<uint32_t>(entry->path().filename().string());
        process && parentOf(*process) == agent)
      living.push_back(rankOf(*process));

  uint32_t localCount = numberInVariable("MPI_LOCALNRANKS").value_or(0);
  if (error || living.size() >= localCount)
    return {};
  if (job.size != localCount || std::ranges::count(living, std::optional<uint32_t>()) != 0)
    return concat("a process on the machine of rank ", job.rank);
  uint32_t rank = 0;
  while (std::ranges::count(living, rank) != 0)
    ++rank;
  return concat("rank ", rank);
}

[[noreturn]] void giveUp(const Status &status) {
  std::fprintf(stderr, "tegula: error: %s\n", status.message().c_str());
  endHydraJob(status.exitCode());
  _exit(status.exitCode());
}

/// MPI may abort this process because another has died in the middle of a message, and Hydra may
/// then end the job before the other's epitaph. So an abort that nobody handles waits for that.
void delayAborts() {
  struct sigaction action = {};
  if (sigaction(SIGABRT, nullptr, &action) != 0 || action.sa_handler != SIG_DFL)
    return;
  action.sa_flags = SA_RESETHAND;
  action.sa_handler = [](int number) {
    sleep(kEndLimitSeconds);
    raise(number);
  };
  sigaction(SIGABRT, &action, nullptr);
}

} // namespace

void endHydraJob(int exitCode) {
  std::optional<int> socket = hydraSocket();
  if (!socket)
    return;
  std::fflush(nullptr);
  std::this_thread::sleep_for(kTimeToForward);
  // It is a command of PMI 1, the protocol between MPICH and its launchers.
  std::string request = concat("cmd=abort exitcode=", exitCode, "\n");
  send(*socket, request.data(), request.size(), MSG_NOSIGNAL);
}

Watch::Look Watch::overStart() {
  Job job = Job::ofThisProcess().value_or(Job());
  uint32_t limit = numberInVariable(kStartLimitVariable).value_or(kStartLimitSeconds);
  return [job, limit, ended = std::string()](uint32_t seconds) mutable {
    // It looks twice, since the agent may still be starting them.
    if (!std::exchange(ended, findEnded(job)).empty() && !ended.empty())
      giveUp(badInput(ended, " has ended without loading the module that rank ", job.rank, " has"));
    if (seconds >= limit)
      giveUp(resourceFailure("rank ", job.rank, " has waited ", counted(seconds, "second"),
                             " for the others to start MPI; if they are only slow, raise ",
                             kStartLimitVariable));
  };
}

Watch::Look Watch::overEnd(int exitCode) {
  return [exitCode](uint32_t seconds) {
    if (seconds == kEndLimitSeconds)
      endHydraJob(exitCode);
  };
}

Watch::Watch(Look look) : look_(std::move(look)) {
  auto start = [](void *self) -> void * {
    static_cast<Watch *>(self)->run();
    return nullptr;
  };
  if (pthread_t thread = {};
      look_ && hydraSocket() && pthread_create(&thread, nullptr, start, this) == 0)
    thread_ = thread;
}

Watch::~Watch() {
  {
    std::scoped_lock lock(mutex_);
    hasEnded_ = true;
  }
  ended_.notify_one();
  if (thread_)
    pthread_join(*thread_, nullptr);
}

void Watch::run() {
  std::unique_lock lock(mutex_);
  for (uint32_t seconds = 1;
       !ended_.wait_for(lock, std::chrono::seconds(1), [&] { return hasEnded_; }); ++seconds)
    look_(seconds);
}

void Epitaph::leave() {
  std::optional<int> hydra = hydraSocket();
  std::array<int, 2> ends = {};
  if (!hydra || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return;
  socket_ = ends[0];
  delayAborts();

  // The shell holds Hydra's socket open, so that Hydra ends the job only once the line is printed.
  // It then kills each process together with its shell, which thus says nothing of the others.
  // It waits a second more, for the lines of others that die with this one.
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, *hydra, 3);
  posix_spawn_file_actions_addclosefrom_np(&files, 4);

  std::array<char, HOST_NAME_MAX + 1> machine = {};
  gethostname(machine.data(), machine.size());
  std::string line =
      concat("tegula: error: rank ", Job::ofThisProcess().value_or(Job()).rank, " (process ",
             getpid(), " on ", machine.data(), ") has died, so all processes end");
  // Another child of this process or of a wrapper may have Hydra's socket too, and hide the death.
  // If the shell lives on, it therefore ends their group, which Hydra has made for this rank alone.
  const char *script = getsid(0) == getsid(static_cast<pid_t>(launcherProcess()))
                           ? R"(echo "$0" >&2; sleep 1)"
                           : R"(echo "$0" >&2; sleep 1; exec 3>&-; sleep 2; kill -9 0)";
  // In the background, it is no child that the application could wait for.
  std::string command = concat("(read -r word <&1 || { ", script, "; }) &");
  std::array<const char *, 5> words = {"sh", "-c", command.c_str(), line.c_str(), nullptr};
  std::array<char *, 1> environment = {};
  if (pid_t shell = 0; posix_spawn(&shell, "/bin/sh", &files, nullptr,
                                   const_cast<char **>(words.data()), environment.data()) == 0)
    waitpid(shell, nullptr, 0);
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
}

void Epitaph::withdraw() {
  if (socket_ < 0)
    return;
  send(socket_, "\n", 1, MSG_NOSIGNAL);
  close(std::exchange(socket_, -1));
}

} // namespace tegula::runtime
