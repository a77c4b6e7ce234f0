// libcuda.so.1, as far as Tegula's runtime calls it.
//
// There is one device. Work runs as soon as it is given, but a kernel's fault is reported only by
// the next wait, and by everything after it. Its reason goes to standard error.
//
//   TEGULA_EMULATOR_MEMORY_BYTES   the device's memory; 16 GiB by default
//   TEGULA_EMULATOR_CAPABILITY     such as 75; 90 by default
//   TEGULA_EMULATOR_REPORT         a file that gets counts, as JSON, when the context is released
#include "tests/cuda_driver/block.h"

#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

using namespace tegula::emulator;

namespace {

enum Code : int { // NOLINT(performance-enum-size): the API's type.
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kNotFound = 500,
  kLaunchFailed = 719,
  kCaptureUnsupported = 900,
};

constexpr unsigned kMostThreads = 1024;
constexpr uint64_t kMostSharedBytes = uint64_t{48} << 10;
constexpr size_t kMostParameters = 4096 / sizeof(uint64_t);

using Graph = std::vector<std::function<void()>>;

struct Stream {
  std::optional<Graph> captured;
};

uint64_t setting(const char *name, uint64_t otherwise) {
  const char *text = std::getenv(name);
  return text ? std::stoull(text) : otherwise;
}

struct Device {
  std::mutex mutex;
  DeviceMemory memory{setting("TEGULA_EMULATOR_MEMORY_BYTES", uint64_t{16} << 30)};
  int capability = static_cast<int>(setting("TEGULA_EMULATOR_CAPABILITY", 90));
  const char *reportPath = std::getenv("TEGULA_EMULATOR_REPORT");
  Code failure = kSuccess;

  std::map<std::string, uint64_t> totals = {{"launches", 0},
                                            {"graph_launches", 0},
                                            {"waits", 0},
                                            {"bytes_to_device", 0},
                                            {"bytes_to_host", 0}};
  std::map<std::string, AccessCounts> accesses;
};

Device &device() {
  // Never destroyed, since a program may release its context as it exits.
  static auto *theOne = new Device;
  return *theOne;
}

thread_local int contextDepth = 0;

Code complain(Code code, const std::string &reason) {
  std::fprintf(stderr, "emulated CUDA driver: %s\n", reason.c_str());
  return code;
}

/// Runs the body of a function that needs a current context.
template <typename Body>
Code inContext(Body body) {
  std::scoped_lock lock(device().mutex);
  if (contextDepth == 0)
    return complain(kInvalidContext, "this thread has no context");
  return device().failure != kSuccess ? device().failure : body(device());
}

Code submit(Stream *stream, std::function<void()> work) {
  if (stream && stream->captured)
    stream->captured->push_back(std::move(work));
  else
    work();
  return kSuccess;
}

template <typename Pattern>
Code fill(uint64_t address, size_t pitch, Pattern pattern, size_t width, size_t height,
          Stream *stream) {
  return inContext([&](Device &gpu) {
    std::byte *to = gpu.memory.find(address, (height - 1) * pitch + width * sizeof(pattern));
    if (!to || address % sizeof(pattern) != 0)
      return complain(kInvalidValue, "a fill is out of bounds or not aligned");
    return submit(stream, [=] {
      for (size_t row = 0; row < height; ++row)
        for (size_t column = 0; column < width; ++column)
          std::memcpy(to + row * pitch + column * sizeof(pattern), &pattern, sizeof(pattern));
    });
  });
}

Code copy(void *to, const void *from, size_t sizeBytes, Stream *stream) {
  if (!to || !from)
    return complain(kInvalidValue, "a copy is out of bounds");
  return submit(stream, [=] { std::memcpy(to, from, sizeBytes); });
}

Code checkLimits(const Kernel &kernel, int capability) {
  uint64_t sharedBytes = 0;
  for (auto [start, end] : kernel.sharedArrays)
    sharedBytes += end - start;
  if (kernel.architecture > capability || sharedBytes > kMostSharedBytes ||
      kernel.parameterCount > kMostParameters)
    return complain(kInvalidPtx, kernel.name + " needs a later GPU, or passes a limit on its "
                                               "shared memory or its parameters");
  return kSuccess;
}

void writeReport(const Device &gpu) {
  std::ofstream out(gpu.reportPath);
  out << "{";
  for (const auto &[name, total] : gpu.totals)
    out << '"' << name << "\": " << total << ", ";
  out << "\"peak_bytes\": " << gpu.memory.peakBytes()
      << ", \"live_bytes\": " << gpu.memory.usedBytes() << ", \"kernels\": {";
  const char *separator = "";
  for (const auto &[name, counts] : gpu.accesses)
    out << std::exchange(separator, ", ") << '"' << name << R"(": {"global": )" << counts.global
        << ", \"uncoalesced\": " << counts.uncoalesced << ", \"shared\": " << counts.shared
        << ", \"conflicting\": " << counts.conflicting << "}";
  out << "}}\n";
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming, *-missing-prototypes): the API is NVIDIA's.
extern "C" {

Code cuInit(unsigned flags) {
  return flags == 0 ? kSuccess : kInvalidValue;
}

Code cuGetErrorName(Code code, const char **name) {
  static const std::map<Code, const char *> kNames = {
      {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {kInvalidPtx, "CUDA_ERROR_INVALID_PTX"},
      {kNotFound, "CUDA_ERROR_NOT_FOUND"},
      {kLaunchFailed, "CUDA_ERROR_LAUNCH_FAILED"},
      {kCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"}};
  *name = kNames.contains(code) ? kNames.at(code) : nullptr;
  return *name ? kSuccess : kInvalidValue;
}

Code cuDeviceGetCount(int *count) {
  *count = 1;
  return kSuccess;
}

Code cuDeviceGet(int *handle, int index) {
  *handle = index;
  return index == 0 ? kSuccess : kInvalidDevice;
}

Code cuDeviceGetName(char *name, int length, int /*device*/) {
  std::snprintf(name, length, "emulated");
  return kSuccess;
}

Code cuDeviceGetAttribute(int *value, int attribute, int /*device*/) {
  constexpr int kMajor = 75;
  constexpr int kMinor = 76;
  *value = attribute == kMajor ? device().capability / 10 : device().capability % 10;
  return attribute == kMajor || attribute == kMinor ? kSuccess : kInvalidValue;
}

Code cuDevicePrimaryCtxRetain(void **context, int /*device*/) {
  *context = &device();
  return kSuccess;
}

Code cuDevicePrimaryCtxRelease_v2(int /*device*/) {
  std::scoped_lock lock(device().mutex);
  if (device().reportPath)
    writeReport(device());
  device().failure = kSuccess;
  return kSuccess;
}

Code cuCtxPushCurrent_v2(void *context) {
  contextDepth += context == &device() ? 1 : 0;
  return context == &device() ? kSuccess : kInvalidContext;
}

Code cuCtxPopCurrent_v2(void **context) {
  if (contextDepth == 0)
    return kInvalidContext;
  --contextDepth;
  *context = &device();
  return kSuccess;
}

Code cuMemGetInfo_v2(size_t *freeBytes, size_t *totalBytes) {
  return inContext([&](Device &gpu) {
    *totalBytes = gpu.memory.totalBytes();
    *freeBytes = *totalBytes - gpu.memory.usedBytes();
    return kSuccess;
  });
}

Code cuMemAlloc_v2(uint64_t *address, size_t sizeBytes) {
  return inContext([&](Device &gpu) {
    if (sizeBytes == 0)
      return kInvalidValue;
    *address = gpu.memory.allocate(sizeBytes);
    return *address != 0 ? kSuccess : kOutOfMemory;
  });
}

Code cuMemFree_v2(uint64_t address) {
  return inContext([&](Device &gpu) {
    return gpu.memory.release(address) ? kSuccess : complain(kInvalidValue, "freed no block");
  });
}

Code cuPointerGetAttribute(int *value, int attribute, uint64_t address) {
  constexpr int kMemoryType = 2;
  constexpr int kDeviceMemory = 2;
  return inContext([&](Device &gpu) {
    if (!gpu.memory.find(address, 1))
      return kInvalidValue;
    *value = attribute == kMemoryType ? kDeviceMemory : 0;
    return kSuccess;
  });
}

Code cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t sizeBytes, Stream *stream) {
  return inContext([&](Device &gpu) {
    gpu.totals["bytes_to_device"] += sizeBytes;
    return copy(gpu.memory.find(to, sizeBytes), from, sizeBytes, stream);
  });
}

Code cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t sizeBytes, Stream *stream) {
  return inContext([&](Device &gpu) {
    gpu.totals["bytes_to_host"] += sizeBytes;
    return copy(to, gpu.memory.find(from, sizeBytes), sizeBytes, stream);
  });
}

Code cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t sizeBytes, Stream *stream) {
  return inContext([&](Device &gpu) {
    if (to < from + sizeBytes && from < to + sizeBytes)
      return complain(kInvalidValue, "a copy overlaps itself");
    return copy(gpu.memory.find(to, sizeBytes), gpu.memory.find(from, sizeBytes), sizeBytes,
                stream);
  });
}

Code cuMemsetD8Async(uint64_t address, uint8_t pattern, size_t count, Stream *stream) {
  return fill(address, 0, pattern, count, 1, stream);
}

Code cuMemsetD16Async(uint64_t address, uint16_t pattern, size_t count, Stream *stream) {
  return fill(address, 0, pattern, count, 1, stream);
}

Code cuMemsetD32Async(uint64_t address, uint32_t pattern, size_t count, Stream *stream) {
  return fill(address, 0, pattern, count, 1, stream);
}

Code cuMemsetD2D32Async(uint64_t address, size_t pitch, uint32_t pattern, size_t width,
                        size_t height, Stream *stream) {
  return fill(address, pitch, pattern, width, height, stream);
}

Code cuStreamCreate(Stream **stream, unsigned /*flags*/) {
  return inContext([&](Device &) {
    *stream = new Stream;
    return kSuccess;
  });
}

Code cuStreamDestroy_v2(Stream *stream) {
  delete stream;
  return kSuccess;
}

Code cuStreamSynchronize(Stream *stream) {
  return inContext([&](Device &gpu) {
    ++gpu.totals["waits"];
    return stream && stream->captured ? kCaptureUnsupported : kSuccess;
  });
}

Code cuModuleLoadData(Kernel **module, const char *text) {
  return inContext([&](Device &gpu) {
    try {
      Kernel kernel = readPtx(text);
      Code code = checkLimits(kernel, gpu.capability);
      if (code == kSuccess)
        *module = new Kernel(std::move(kernel));
      return code;
    } catch (const std::exception &error) {
      return complain(kInvalidPtx, error.what());
    }
  });
}

Code cuModuleUnload(Kernel *module) {
  delete module;
  return kSuccess;
}

Code cuModuleGetFunction(Kernel **function, Kernel *module, const char *name) {
  *function = module;
  return module->name == name ? kSuccess : kNotFound;
}

Code cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
  constexpr int kMostDynamicSharedBytes = 8;
  static const std::map<int, int> kKibibytes = {{80, 163}, {87, 163}, {90, 227}, {100, 227}};
  return inContext([&](Device &gpu) {
    int most = (kKibibytes.contains(gpu.capability) ? kKibibytes.at(gpu.capability) : 99) << 10;
    if (attribute != kMostDynamicSharedBytes || value < 0 || value > most)
      return complain(kInvalidValue, kernel->name + " asks for more shared memory than there is");
    kernel->mostDynamicSharedBytes = value;
    return kSuccess;
  });
}

Code cuLaunchKernel(const Kernel *kernel, unsigned blocks, unsigned blocksY, unsigned blocksZ,
                    unsigned threads, unsigned threadsY, unsigned threadsZ, unsigned sharedBytes,
                    Stream *stream, void **parameters, void **extra) {
  return inContext([&](Device &gpu) {
    if (blocksY * blocksZ * threadsY * threadsZ != 1 || extra)
      return complain(kInvalidValue, "the emulator has only launches of one dimension");
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > kMostThreads ||
        sharedBytes > kernel->mostDynamicSharedBytes ||
        (kernel->requiredThreads != 0 && threads != kernel->requiredThreads))
      return complain(kInvalidValue, "a launch of " + kernel->name + " passes a limit");

    std::vector<uint64_t> words(kernel->parameterCount);
    for (size_t number = 0; number < words.size(); ++number)
      std::memcpy(&words[number], parameters[number], sizeof(uint64_t));
    ++gpu.totals["launches"];
    return submit(stream, [=, &gpu] {
      try {
        if (gpu.failure == kSuccess)
          runKernel(*kernel, blocks, threads, words, gpu.memory,
                    gpu.reportPath ? &gpu.accesses[kernel->name] : nullptr, sharedBytes);
      } catch (const std::exception &error) {
        gpu.failure = complain(kLaunchFailed, "kernel " + kernel->name + ": " + error.what());
      }
    });
  });
}

Code cuStreamBeginCapture_v2(Stream *stream, int /*mode*/) {
  return inContext([&](Device &) {
    if (!stream || stream->captured)
      return kCaptureUnsupported;
    stream->captured.emplace();
    return kSuccess;
  });
}

Code cuStreamEndCapture(Stream *stream, Graph **graph) {
  return inContext([&](Device &) {
    if (!stream || !stream->captured)
      return kInvalidValue;
    *graph = new Graph(std::move(*stream->captured));
    stream->captured.reset();
    return kSuccess;
  });
}

Code cuGraphInstantiateWithFlags(Graph **instance, const Graph *graph, uint64_t /*flags*/) {
  return inContext([&](Device &) {
    *instance = new Graph(*graph);
    return kSuccess;
  });
}

Code cuGraphLaunch(const Graph *instance, Stream * /*stream*/) {
  return inContext([&](Device &gpu) {
    ++gpu.totals["graph_launches"];
    for (const auto &work : *instance)
      work();
    return kSuccess;
  });
}

Code cuGraphDestroy(Graph *graph) {
  delete graph;
  return kSuccess;
}

Code cuGraphExecDestroy(Graph *instance) {
  return cuGraphDestroy(instance);
}

} // extern "C"
// NOLINTEND(readability-identifier-naming, *-missing-prototypes)
