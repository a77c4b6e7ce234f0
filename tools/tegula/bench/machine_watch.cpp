#include "tools/tegula/bench/machine_watch.h"

#include "runtime/base/status.h"
#include "tools/tegula/bench/machine_limits.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sched.h>
#include <sys/resource.h>

namespace tegula::tool {
namespace {

using runtime::concat;
namespace fs = std::filesystem;

/// The first token of a file about one CPU. Zero or empty if there is no such file.
template <typename Value>
Value readCpuFile(int cpu, std::string_view name) {
  Value value{};
  std::ifstream(concat("/sys/devices/system/cpu/cpu", cpu, "/", name)) >> value;
  return value;
}

/// Arm's kernels rank their cores. On x86, unlike cores differ in their highest clock.
double capacityOf(int cpu) {
  auto capacity = readCpuFile<uint64_t>(cpu, "cpu_capacity");
  auto highestClock = readCpuFile<uint64_t>(cpu, "cpufreq/cpuinfo_max_freq");
  if (capacity != 0 && highestClock != 0)
    return static_cast<double>(capacity * highestClock);
  return static_cast<double>(capacity + highestClock);
}

/// For all threads together: the time that they were ready to run, and did not.
double waitingSeconds() {
  uint64_t totalNanoseconds = 0;
  std::error_code error;
  for (fs::directory_iterator task("/proc/self/task", error), end; !error && task != end;
       task.increment(error)) {
    uint64_t running = 0;
    uint64_t waiting = 0;
    std::ifstream(task->path() / "schedstat") >> running >> waiting;
    totalNanoseconds += waiting;
  }
  return static_cast<double>(totalNanoseconds) * 1e-9;
}

/// The ticks that the machine's CPUs worked or wanted to, and those among them that the host took.
std::pair<uint64_t, uint64_t> busyAndStolenTicks() {
  enum Column : uint8_t { User, Nice, System, Idle, Io, Interrupt, SoftInterrupt, Steal, Count };
  std::array<uint64_t, Count> ticks{};
  std::ifstream file("/proc/stat");
  std::string label;
  file >> label;
  uint64_t total = 0;
  for (uint64_t &column : ticks) {
    file >> column;
    total += column;
  }
  return {total - ticks[Idle] - ticks[Io], ticks[Steal]};
}

} // namespace

MachineWatch::MachineWatch(size_t threadCount)
    : threadCount_(threadCount), start_(readCounters()) {}

MachineWatch::Counters MachineWatch::readCounters() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  auto [busy, stolen] = busyAndStolenTicks();
  return {waitingSeconds(), static_cast<double>(stolen), static_cast<double>(busy),
          static_cast<uint64_t>(usage.ru_nivcsw)};
}

void MachineWatch::endRound(double callSeconds) {
  int cpu = std::max(sched_getcpu(), 0);
  double calibration = timeCalibrationKernel();
  auto kilohertz = static_cast<double>(readCpuFile<uint64_t>(cpu, "cpufreq/scaling_cur_freq"));
  bool hasMoved = rounds_.empty() || rounds_.back().cpu != cpu;
  double capacity = hasMoved ? capacityOf(cpu) : rounds_.back().capacity;
  rounds_.push_back({callSeconds, calibration, cpu, capacity, 1000 * kilohertz});
}

Conditions MachineWatch::finish() const {
  // A tick is a hundredth of a second, so a few of them say nothing.
  constexpr double kFewestTicks = 25;
  Counters end = readCounters();
  double threadSeconds = stopwatch_.seconds() * static_cast<double>(threadCount_);
  int cpu = rounds_.empty() ? 0 : rounds_.back().cpu;
  return {.rounds = rounds_,
          .waitingPart = (end.waitingSeconds - start_.waitingSeconds) / threadSeconds,
          .stolenPart = (end.stolenTicks - start_.stolenTicks) /
                        std::max(end.busyTicks - start_.busyTicks, kFewestTicks),
          .preemptions = end.preemptions - start_.preemptions,
          .governor = readCpuFile<std::string>(cpu, "cpufreq/scaling_governor")};
}

} // namespace tegula::tool
