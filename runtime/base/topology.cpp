#include "runtime/base/topology.h"

#include "runtime/base/control_groups.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <map>
#include <sched.h>
#include <thread>

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;

/// Empty if the file cannot be read.
std::string firstLineOf(const fs::path &path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

/// The CPUs that give the same answer in the first of `files` that they have.
std::map<std::string, std::vector<int>> groupCpus(std::span<const int> cpus, const fs::path &root,
                                                  std::initializer_list<const char *> files) {
  std::map<std::string, std::vector<int>> groups;
  for (int cpu : cpus) {
    std::string answer;
    for (const char *file : files)
      if (answer.empty())
        answer = firstLineOf(root / concat("sys/devices/system/cpu/cpu", cpu, "/", file));
    if (cpu >= 0 && cpu < CPU_SETSIZE)
      groups[answer.empty() ? concat(cpu) : answer].push_back(cpu);
  }
  return groups;
}

/// Zero for anything else, such as the "max" and "-1" that mean no limit.
uint64_t leadingNumber(std::string_view text) {
  uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

/// In CPUs, rounded up. Version 2 of cgroups has both numbers in one file, version 1 in two.
std::optional<size_t> quotaOf(const fs::path &group) {
  std::string limit = firstLineOf(group / "cpu.max");
  if (limit.empty())
    limit =
        firstLineOf(group / "cpu.cfs_quota_us") + " " + firstLineOf(group / "cpu.cfs_period_us");

  uint64_t quota = leadingNumber(limit);
  uint64_t period = leadingNumber(limit.substr(limit.find(' ') + 1));
  if (quota == 0 || period == 0)
    return std::nullopt;
  return (quota + period - 1) / period;
}

} // namespace

std::vector<int> allowedCpus() {
  cpu_set_t allowed;
  bool isKnown = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  int limit = isKnown ? CPU_SETSIZE : static_cast<int>(std::thread::hardware_concurrency());

  std::vector<int> cpus;
  for (int cpu = 0; cpu < limit; ++cpu)
    if (!isKnown || CPU_ISSET(cpu, &allowed))
      cpus.push_back(cpu);
  return cpus;
}

size_t usableCoreCount(std::span<const int> cpus, const fs::path &root) {
  size_t count = groupCpus(cpus, root, {"topology/thread_siblings_list"}).size();
  for (const fs::path &group : controlGroups("cpu", root))
    count = std::min(count, quotaOf(group).value_or(count));
  return std::max<size_t>(count, 1);
}

std::vector<std::vector<int>> cpusSharingCaches(std::span<const int> cpus, const fs::path &root) {
  // All of a group of 8 cores with 2 threads each. It bounds the work of whoever goes through them.
  constexpr size_t kMostNamed = 15;
  std::vector<std::vector<int>> nearby(CPU_SETSIZE);
  for (const auto &[name, group] :
       groupCpus(cpus, root, {"cache/index3/shared_cpu_list", "cache/index2/shared_cpu_list"}))
    for (size_t own = 0; own < group.size(); ++own)
      for (size_t step = 1; step < group.size() && nearby[group[own]].size() < kMostNamed; ++step)
        nearby[group[own]].push_back(group[(own + step) % group.size()]);
  return nearby;
}

bool confineThread(pthread_t thread, std::span<const int> cpus) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  for (int cpu : cpus)
    CPU_SET(cpu, &allowed); // It ignores a number that is out of range.
  return pthread_setaffinity_np(thread, sizeof(allowed), &allowed) == 0;
}

Status pinThread(pthread_t thread, int cpu) {
  if (confineThread(thread, {&cpu, 1}))
    return {};
  return badInput("CPU ", cpu, " does not exist, or this process may not use it");
}

void leaveCpu(int cpu, size_t cpuCount) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0 ||
      static_cast<size_t>(CPU_COUNT(&allowed)) < cpuCount)
    return;

  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

void bringToThisCpu(pthread_t thread) {
  int cpu = sched_getcpu();
  cpu_set_t allowed;
  if (cpu >= 0 && pthread_getaffinity_np(thread, sizeof(allowed), &allowed) == 0 &&
      CPU_ISSET(cpu, &allowed) && pinThread(thread, cpu).ok())
    pthread_setaffinity_np(thread, sizeof(allowed), &allowed);
}

int64_t cpuNanosecondsOf(pthread_t thread) {
  clockid_t clock = 0;
  timespec time{};
  if (pthread_getcpuclockid(thread, &clock) != 0 || clock_gettime(clock, &time) != 0)
    return -1;
  return int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

} // namespace tegula::runtime
