// The state of the emulated driver, which driver.cpp, streams.cpp and launches.cpp share.
//
// Work is put off for as long as NVIDIA's driver may: until the host waits for it. So a host that
// forgets to wait reads stale results, and one that lets go of an upload's source sends wrong ones.
#pragma once

#include "tests/cuda_driver/block.h"

#include <deque>
#include <functional>
#include <mutex>

namespace tegula::emulator {

enum Code : int { // NOLINT(performance-enum-size): the API's type.
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kUnsupportedPtxVersion = 222,
  kInvalidHandle = 400,
  kNotFound = 500,
  kLaunchFailed = 719,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
};

/// The value of the environment's TEGULA_EMULATOR_`name`. driver.cpp lists them.
const char *setting(const std::string &name);
uint64_t setting(const std::string &name, uint64_t otherwise);

/// A device and its primary context.
struct Device {
  /// Adds to the work that is put off. All streams share one order.
  Code submit(std::function<void()> work);
  /// Does the work up to the `count`th that was ever submitted, or all of it.
  Code complete(uint64_t count = UINT64_MAX);
  [[nodiscard]] uint64_t submittedCount() const { return completedCount + waiting.size(); }

  int index = 0;
  int capability = static_cast<int>(setting("CAPABILITY", 90));
  DeviceMemory memory{setting("MEMORY_BYTES", uint64_t{16} << 30)};
  int retainCount = 0;
  /// Of a kernel. Everything fails with it until the context is released.
  Code failure = kSuccess;

  std::deque<std::function<void()>> waiting;
  uint64_t completedCount = 0;

  const char *reportPath = setting("REPORT");
  std::map<std::string, uint64_t> totals = {{"launches", 0},        {"graph_instantiations", 0},
                                            {"graph_updates", 0},   {"graph_launches", 0},
                                            {"captures", 0},        {"waits", 0},
                                            {"event_waits", 0},     {"allocations", 0},
                                            {"bytes_to_device", 0}, {"bytes_to_host", 0}};
  std::map<std::string, AccessCounts> accesses;
};

std::deque<Device> &devices();
/// This thread's contexts. The last is current.
std::vector<Device *> &contextStack();

/// Tells the reason on standard error.
Code complain(Code code, const std::string &reason);

/// Starts the driver, unless a parent of this process has.
Code start();
/// These run the body of a function that needs the driver started, or also a current context.
Code onceStarted(const std::function<Code()> &body);
Code inContext(const std::function<Code(Device &)> &body);

/// As `inContext`, for a function that a capture by another thread may forbid.
Code outsideCaptures(const std::function<Code(Device &)> &body);

} // namespace tegula::emulator
