// The state of the emulated driver, which driver.cpp, streams.cpp and launches.cpp share.
//
// Work is put off for as long as NVIDIA's driver may: until the host waits for it. So a host that
// forgets to wait reads stale results, and one that lets go of an upload's source sends wrong ones.
#pragma once

#include "tests/cuda_driver/block.h"

#include <deque>
#include <functional>
#include <memory>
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
  kNotReady = 600,
  kLaunchFailed = 719,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
};

/// The value of the environment's TEGULA_EMULATOR_`name`. driver.cpp lists them.
const char *setting(const std::string &name);
uint64_t setting(const std::string &name, uint64_t otherwise);

/// Work that is done in order.
struct Sequence {
  /// Does the work up to the `count`th that was ever added, or as much of it as can be done now.
  /// Says whether that was all.
  bool advance(uint64_t count = UINT64_MAX);
  [[nodiscard]] uint64_t addedCount() const { return completedCount + waiting.size(); }

  /// Each says whether it is done, and is called again until it is.
  std::deque<std::function<bool()>> waiting;
  uint64_t completedCount = 0;
  bool isAdvancing = false;
};

/// A device and its primary context.
struct Device {
  /// Adds a kernel or a copy to the work that is put off. They share one order, whatever their
  /// streams.
  Code submit(std::function<void()> work);
  /// Does that work up to the `count`th, or all of it. It is a fault if that waits for NCCL: a real
  /// wait could then last for ever.
  Code complete(uint64_t count = UINT64_MAX);
  /// Likewise, with that of all streams.
  Code completeAll();

  int index = 0;
  int capability = static_cast<int>(setting("CAPABILITY", 90));
  DeviceMemory memory{setting("MEMORY_BYTES", uint64_t{16} << 30)};
  int retainCount = 0;
  /// Of a kernel. Everything fails with it until the context is released.
  Code failure = kSuccess;

  std::shared_ptr<Sequence> kernels = std::make_shared<Sequence>();
  /// One for each non-blocking stream. Only NCCL puts work of its own there.
  std::vector<std::shared_ptr<Sequence>> others;
  /// Whether work is being done while the host does not wait. NCCL's gets on only then.
  bool isPolled = false;
  uint64_t kernelsAndCopies = 0;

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

const std::shared_ptr<Sequence> &sequenceOf(Device &gpu, void *stream);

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
