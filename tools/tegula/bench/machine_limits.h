// How fast this machine can go, measured with loops that do nothing else.
//
// They use the widest vectors that the CPU has, whatever this program was built for. Each figure is
// the best of several trials, so a disturbance has to last through all of them to lower it.
#pragma once

#include "runtime/device/cpu/cpu_launcher.h"

namespace tegula::tool {

/// Each is for all threads together.
struct MachineLimits {
  /// Multiplications and additions of f32.
  double operationsPerSecond = 0;
  /// Reading `memoryBytes` over and over, from wherever that many stay.
  double memoryBytesPerSecond = 0;
  uint64_t memoryBytes = 0;
  /// Reading from each core's second-level cache.
  double cacheBytesPerSecond = 0;
};

/// `cpu` must name a number of threads. `footprintBytes` is how much memory a call touches; a
/// buffer of that size is read, up to a size that no cache holds.
runtime::Result<MachineLimits> measureLimits(const runtime::CpuOptions &cpu, double footprintBytes);

/// The seconds that this core needs for a fixed piece of arithmetic, some tens of microseconds. It
/// touches no memory, and the shortest of a few tries counts, so only the core's speed changes it.
double timeCalibrationKernel();

} // namespace tegula::tool
