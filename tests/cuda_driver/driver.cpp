// libcuda.so.1, as far as Tegula's runtime calls it, and as much more as tests need to play another
// library in the same process. This file has devices, contexts and memory.
//
// A kernel's fault is reported by the next wait, and by everything after it. Its reason goes to
// standard error. The settings are variables of the environment:
//
//   TEGULA_EMULATOR_DEVICES        how many there are; 1 by default
//   TEGULA_EMULATOR_MEMORY_BYTES   a device's memory; 16 GiB by default
//   TEGULA_EMULATOR_CAPABILITY     such as 75; 90 by default
//   TEGULA_EMULATOR_MULTIPROCESSORS   132 by default
//   TEGULA_EMULATOR_KILOHERTZ      the clock that it claims for its multiprocessors and its memory
//   TEGULA_EMULATOR_VERSION        the driver's, such as 11040 for CUDA 11.4; 13000 by default
//   TEGULA_EMULATOR_REJECT         a kernel with this in its name is taken for bad PTX
//   TEGULA_EMULATOR_REPORT         a file that gets counts, as JSON, when a context is released
#include "tests/cuda_driver/device.h"

#include <cstdio>
#include <cstring>
#include <fstream>
#include <utility>

using namespace tegula::emulator;

namespace {

Code onDevice(int index, const std::function<Code(Device &)> &body) {
  return onceStarted([&] {
    return index >= 0 && index < std::ssize(devices()) ? body(devices()[index]) : kInvalidDevice;
  });
}

Code copy(Device &gpu, void *to, const void *from, size_t sizeBytes) {
  if (!to || !from)
    return complain(kInvalidValue, "a copy is out of bounds");
  return gpu.submit([=] { std::memcpy(to, from, sizeBytes); });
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
        << ", \"conflicting\": " << counts.conflicting << ", \"longest\": " << counts.longest
        << ", \"boxes\": " << counts.boxes << "}";
  out << "}}\n";
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming, *-missing-prototypes): the API is NVIDIA's.
extern "C" {

Code cuInit(unsigned flags) {
  return flags == 0 ? start() : kInvalidValue;
}

Code cuDriverGetVersion(int *version) {
  *version = static_cast<int>(setting("VERSION", 13000));
  return kSuccess;
}

Code cuGetErrorName(Code code, const char **name) {
  static const std::map<Code, const char *> kNames = {
      {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {kNoDevice, "CUDA_ERROR_NO_DEVICE"},
      {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {kInvalidPtx, "CUDA_ERROR_INVALID_PTX"},
      {kUnsupportedPtxVersion, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"},
      {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {kNotFound, "CUDA_ERROR_NOT_FOUND"},
      {kLaunchFailed, "CUDA_ERROR_LAUNCH_FAILED"},
      {kCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
      {kCaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"}};
  *name = kNames.contains(code) ? kNames.at(code) : nullptr;
  return *name ? kSuccess : kInvalidValue;
}

Code cuDeviceGetCount(int *count) {
  *count = static_cast<int>(devices().size());
  return onDevice(0, [](Device &) { return kSuccess; });
}

Code cuDeviceGet(int *handle, int index) {
  *handle = index;
  return onDevice(index, [](Device &) { return kSuccess; });
}

Code cuDeviceGetName(char *name, int length, int /*device*/) {
  std::snprintf(name, length, "emulated");
  return kSuccess;
}

Code cuDeviceGetUuid(char *uuid, int device) {
  constexpr size_t kUuidBytes = 16;
  return onDevice(device, [&](Device &gpu) {
    std::memset(uuid, 1 + gpu.index, kUuidBytes);
    return kSuccess;
  });
}

/// But for its capability, it has about an H100's figures.
Code cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum : uint8_t { kClock = 13, kCores = 16, kMemoryClock = 36, kBus = 37, kMajor = 75, kMinor };
  return onDevice(device, [&](Device &gpu) {
    auto kilohertz = static_cast<int>(setting("KILOHERTZ", 2'000'000));
    std::map<int, int> known = {
        {kClock, kilohertz},           {kCores, static_cast<int>(setting("MULTIPROCESSORS", 132))},
        {kMemoryClock, kilohertz},     {kBus, 5120},
        {kMajor, gpu.capability / 10}, {kMinor, gpu.capability % 10}};
    if (!known.contains(attribute))
      return kInvalidValue;
    *value = known[attribute];
    return kSuccess;
  });
}

Code cuDevicePrimaryCtxRetain(Device **context, int device) {
  return onDevice(device, [&](Device &gpu) {
    ++gpu.retainCount;
    *context = &gpu;
    return kSuccess;
  });
}

Code cuDevicePrimaryCtxRelease_v2(int device) {
  return onDevice(device, [&](Device &gpu) {
    if (gpu.retainCount == 0)
      return complain(kInvalidContext, "a context is released more often than it was retained");
    if (gpu.reportPath)
      writeReport(gpu);
    if (--gpu.retainCount == 0) {
      gpu.complete();
      gpu.failure = kSuccess;
    }
    return kSuccess;
  });
}

Code cuCtxPushCurrent_v2(Device *context) {
  return onceStarted([&] {
    if (!context || context->retainCount == 0)
      return kInvalidContext;
    contextStack().push_back(context);
    return kSuccess;
  });
}

Code cuCtxPopCurrent_v2(Device **context) {
  if (contextStack().empty())
    return kInvalidContext;
  if (context)
    *context = contextStack().back();
  contextStack().pop_back();
  return kSuccess;
}

Code cuCtxGetDevice(int *device) {
  if (contextStack().empty())
    return kInvalidContext;
  *device = contextStack().back()->index;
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
  return outsideCaptures([&](Device &gpu) {
    if (sizeBytes == 0)
      return kInvalidValue;
    ++gpu.totals["allocations"];
    *address = gpu.memory.allocate(sizeBytes);
    return *address != 0 ? kSuccess : kOutOfMemory;
  });
}

/// It waits for the device, as NVIDIA's does.
Code cuMemFree_v2(uint64_t address) {
  return outsideCaptures([&](Device &gpu) {
    gpu.completeAll();
    return gpu.memory.release(address) ? kSuccess : complain(kInvalidValue, "freed no block");
  });
}

Code cuPointerGetAttribute(int *value, int attribute, uint64_t address) {
  constexpr int kMemoryType = 2;
  constexpr int kDeviceMemory = 2;
  return inContext([&](Device &) {
    for (Device &gpu : devices()) {
      if (gpu.memory.find(address, 1)) {
        *value = attribute == kMemoryType ? kDeviceMemory : gpu.index;
        return kSuccess;
      }
    }
    return kInvalidValue;
  });
}

Code cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t sizeBytes, void * /*stream*/) {
  return inContext([&](Device &gpu) {
    gpu.totals["bytes_to_device"] += sizeBytes;
    return copy(gpu, gpu.memory.find(to, sizeBytes), from, sizeBytes);
  });
}

Code cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t sizeBytes, void * /*stream*/) {
  return inContext([&](Device &gpu) {
    gpu.totals["bytes_to_host"] += sizeBytes;
    return copy(gpu, to, gpu.memory.find(from, sizeBytes), sizeBytes);
  });
}

Code cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t sizeBytes, void * /*stream*/) {
  return inContext([&](Device &gpu) {
    if (to < from + sizeBytes && from < to + sizeBytes)
      return complain(kInvalidValue, "a copy overlaps itself");
    return copy(gpu, gpu.memory.find(to, sizeBytes), gpu.memory.find(from, sizeBytes), sizeBytes);
  });
}

} // extern "C"
// NOLINTEND(readability-identifier-naming, *-missing-prototypes)
