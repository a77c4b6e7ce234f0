#include "runtime/base/memory_use.h"

#include "runtime/base/control_groups.h"
#include "runtime/base/tensor_type.h"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <limits>
#include <sys/sysinfo.h>

namespace tegula::runtime {
namespace {

struct Counters {
  std::atomic<size_t> peakBytes = 0;
  std::atomic<size_t> liveBytes = 0;
  std::atomic<size_t> freedBytes = 0;
};

Counters &counters(Side side = Side::Host) {
  static Counters host;
  static Counters device;
  return side == Side::Host ? host : device;
}

size_t findCapacityBytes() {
  struct sysinfo machine = {};
  if (sysinfo(&machine) != 0)
    return std::numeric_limits<size_t>::max();
  return usableBytes(machine.totalram * machine.mem_unit, machine.totalswap * machine.mem_unit,
                     "/");
}

size_t capacityBytes() {
  static const size_t kBytes = findCapacityBytes();
  return kBytes;
}

} // namespace

MemoryUse memoryUse(Side side) {
  size_t freedBytes = counters(side).freedBytes;
  return {counters(side).peakBytes, freedBytes + counters(side).liveBytes, freedBytes};
}

void noteAllocated(size_t sizeBytes, Side side) {
  size_t liveBytes = counters(side).liveBytes += sizeBytes;
  size_t peakBytes = counters(side).peakBytes;
  while (peakBytes < liveBytes &&
         !counters(side).peakBytes.compare_exchange_weak(peakBytes, liveBytes))
    continue;
}

void noteFreed(size_t sizeBytes, Side side) {
  counters(side).liveBytes -= sizeBytes;
  counters(side).freedBytes += sizeBytes;
}

size_t usableBytes(size_t memoryBytes, size_t swapBytes, const char *root) {
  size_t bothBytes = std::numeric_limits<size_t>::max();
  for (const std::filesystem::path &group : controlGroups("memory", root)) {
    auto obey = [&](const char *file, size_t &bytes) {
      if (size_t limit = 0; std::ifstream(group / file) >> limit)
        bytes = std::min(bytes, limit);
    };
    obey("memory.max", memoryBytes);
    obey("memory.swap.max", swapBytes);
    obey("memory.limit_in_bytes", memoryBytes);
    obey("memory.memsw.limit_in_bytes", bothBytes);
  }
  return std::min(memoryBytes + swapBytes, bothBytes);
}

bool couldBeBacked(size_t sizeBytes) {
  return sizeBytes <= capacityBytes() && counters().liveBytes <= capacityBytes() - sizeBytes;
}

Status outOfMemory(size_t sizeBytes) {
  return resourceFailure("out of memory: cannot allocate ", describeSize(sizeBytes), ", with ",
                         describeSize(counters().liveBytes), " in use and ",
                         describeSize(capacityBytes()), " in all");
}

} // namespace tegula::runtime
