// The emulated driver's streams and events, and the rules by which captures break.
//
// Tegula captures nothing, but another library in the process may. A capture here records no work.
// It only ends in failure if something that it forbids was done meanwhile.
#include "tests/cuda_driver/device.h"

#include <set>
#include <thread>
#include <utility>

namespace tegula::emulator {
namespace {

enum CaptureMode : uint8_t { kGlobal, kThreadLocal, kRelaxed };

struct Stream {
  int captureMode = kGlobal;
  std::thread::id capturer;
  bool isBroken = false;
  /// Null unless it is non-blocking.
  std::shared_ptr<Sequence> own;
};

struct Event {
  std::shared_ptr<Sequence> sequence = std::make_shared<Sequence>();
  uint64_t count = 0;
  uint64_t kernelsAndCopies = 0;
};

thread_local int threadCaptureMode = kGlobal;

std::set<Stream *> &captured() {
  static auto *streams = new std::set<Stream *>;
  return *streams;
}

/// As cuda.h has it at `cuThreadExchangeStreamCaptureMode`.
bool forbidsUnsafeCalls(const Stream &stream) {
  if (threadCaptureMode == kRelaxed)
    return false;
  if (stream.capturer == std::this_thread::get_id())
    return stream.captureMode != kRelaxed;
  return threadCaptureMode == kGlobal && stream.captureMode == kGlobal;
}

Code breakCaptures(const std::function<bool(const Stream &)> &isBroken) {
  Code code = kSuccess;
  for (Stream *stream : captured()) {
    if (isBroken(*stream)) {
      stream->isBroken = true;
      code = complain(kCaptureUnsupported, "a call has broken the capture of a graph");
    }
  }
  return code;
}

} // namespace

const std::shared_ptr<Sequence> &sequenceOf(Device &gpu, void *stream) {
  auto *known = static_cast<Stream *>(stream);
  return known && known->own ? known->own : gpu.kernels;
}

Code outsideCaptures(const std::function<Code(Device &)> &body) {
  return inContext([&](Device &gpu) {
    Code code = breakCaptures(forbidsUnsafeCalls);
    return code != kSuccess ? code : body(gpu);
  });
}

// NOLINTBEGIN(readability-identifier-naming, *-missing-prototypes): the API is NVIDIA's.
extern "C" {

Code cuStreamCreate(void **stream, unsigned flags) {
  constexpr unsigned kNonBlocking = 1;
  return inContext([&](Device &gpu) {
    auto *made = new Stream;
    if (flags == kNonBlocking)
      made->own = gpu.others.emplace_back(std::make_shared<Sequence>());
    *stream = made;
    return kSuccess;
  });
}

Code cuStreamDestroy_v2(void *stream) {
  return onceStarted([&] {
    captured().erase(static_cast<Stream *>(stream));
    delete static_cast<Stream *>(stream);
    return kSuccess;
  });
}

Code cuStreamSynchronize(void *stream) {
  return outsideCaptures([&](Device &gpu) {
    ++gpu.totals["waits"];
    return sequenceOf(gpu, stream) == gpu.kernels ? gpu.complete() : gpu.completeAll();
  });
}

/// It would wait for a stream that is being captured, which no mode allows.
Code cuCtxSynchronize() {
  return inContext([&](Device &gpu) {
    Code code = breakCaptures([](const Stream &) { return true; });
    return code != kSuccess ? code : gpu.completeAll();
  });
}

Code cuEventCreate(void **event, unsigned /*flags*/) {
  return inContext([&](Device &) {
    *event = new Event;
    return kSuccess;
  });
}

Code cuEventDestroy_v2(void *event) {
  return onceStarted([&] {
    delete static_cast<Event *>(event);
    return kSuccess;
  });
}

Code cuEventRecord(void *event, void *stream) {
  return inContext([&](Device &gpu) {
    *static_cast<Event *>(event) = {sequenceOf(gpu, stream), sequenceOf(gpu, stream)->addedCount(),
                                    gpu.kernelsAndCopies};
    return kSuccess;
  });
}

Code cuStreamWaitEvent(void *stream, void *event, unsigned /*flags*/) {
  return inContext([&](Device &gpu) {
    Event awaited = *static_cast<Event *>(event);
    if (awaited.sequence != gpu.kernels)
      gpu.totals["nccl_overlapped"] += gpu.kernelsAndCopies - awaited.kernelsAndCopies;
    sequenceOf(gpu, stream)->waiting.emplace_back([awaited] {
      return awaited.sequence->advance(awaited.count);
    });
    return kSuccess;
  });
}

Code cuEventQuery(void *event) {
  return outsideCaptures([&](Device &gpu) {
    const auto &[sequence, count, kernelsAndCopies] = *static_cast<Event *>(event);
    gpu.isPolled = true;
    bool isDone = sequence->advance(count);
    gpu.isPolled = false;
    return isDone ? gpu.failure : kNotReady;
  });
}

/// A wait that leaves the device nothing to do counts as one for the stream.
Code cuEventSynchronize(void *event) {
  return outsideCaptures([&](Device &gpu) {
    const auto &[sequence, count, kernelsAndCopies] = *static_cast<Event *>(event);
    ++gpu.totals[count < gpu.kernels->addedCount() ? "event_waits" : "waits"];
    return sequence == gpu.kernels || count == 0 ? gpu.complete(count) : gpu.completeAll();
  });
}

Code cuThreadExchangeStreamCaptureMode(int *mode) {
  if (*mode < kGlobal || *mode > kRelaxed)
    return kInvalidValue;
  std::swap(*mode, threadCaptureMode);
  return kSuccess;
}

Code cuStreamBeginCapture_v2(void *handle, int mode) {
  return inContext([&](Device &gpu) {
    auto *stream = static_cast<Stream *>(handle);
    if (!stream || !captured().insert(stream).second)
      return kCaptureUnsupported;
    ++gpu.totals["captures"];
    *stream = {mode, std::this_thread::get_id(), false, stream->own};
    return kSuccess;
  });
}

Code cuStreamEndCapture(void *handle, void **graph) {
  return inContext([&](Device &) {
    auto *stream = static_cast<Stream *>(handle);
    if (captured().erase(stream) == 0)
      return kInvalidValue;
    *graph = nullptr;
    return stream->isBroken ? kCaptureInvalidated : kSuccess;
  });
}

} // extern "C"
// NOLINTEND(readability-identifier-naming, *-missing-prototypes)

} // namespace tegula::emulator
