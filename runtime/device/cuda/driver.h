// The part of NVIDIA's driver API that the runtime calls, found in libcuda.so.1 at run time.
//
// It is declared here, so that no build needs the toolkit's headers.
#pragma once

#include "runtime/base/status.h"

namespace tegula::runtime::cuda {

/// Zero for success.
using Code = int;
using Address = uint64_t;
/// A context, a stream, an event, a module, a function, a graph or a node.
using Handle = void *;

constexpr Code kOutOfMemory = 2;
constexpr Code kNotInitialized = 3;
constexpr Code kStubLibrary = 34;
constexpr Code kNoDevice = 100;
constexpr Code kCompilerNotFound = 221;
constexpr Code kUnsupportedPtxVersion = 222;
constexpr Code kCompilerDisabled = 223;
constexpr Code kNotReady = 600;

// Attributes of a device.
constexpr int kClockKilohertz = 13;
constexpr int kMultiprocessorCount = 16;
constexpr int kMemoryClockKilohertz = 36;
constexpr int kMemoryBusBits = 37;
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;

constexpr int kMostDynamicSharedBytes = 8;
constexpr int kErrorLogBuffer = 5;
constexpr int kErrorLogBufferBytes = 6;
constexpr int kPointerMemoryType = 2;
constexpr int kPointerDeviceOrdinal = 9;
constexpr unsigned kDeviceMemory = 2;
constexpr unsigned kEventWithoutTiming = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr int kCaptureRelaxed = 2;

/// `CUDA_KERNEL_NODE_PARAMS_v1`, which is what the symbols without a suffix take.
struct KernelNode {
  Handle function = nullptr;
  unsigned gridX = 1, gridY = 1, gridZ = 1;
  unsigned blockX = 1, blockY = 1, blockZ = 1;
  unsigned sharedBytes = 0;
  void **parameters = nullptr;
  void **extra = nullptr;
};

// Each as the member's name, the symbol, and the parameters. A driver for CUDA 11.4 has them all.
#define TEGULA_CUDA_FUNCTIONS(X)                                                                   \
  X(init, cuInit, unsigned flags)                                                                  \
  X(version, cuDriverGetVersion, int *)                                                            \
  X(errorName, cuGetErrorName, Code, const char **)                                                \
  X(deviceCount, cuDeviceGetCount, int *)                                                          \
  X(device, cuDeviceGet, int *, int index)                                                         \
  X(deviceName, cuDeviceGetName, char *, int length, int device)                                   \
  X(deviceUuid, cuDeviceGetUuid, void *sixteenBytes, int device)                                   \
  X(deviceAttribute, cuDeviceGetAttribute, int *, int attribute, int device)                       \
  X(retainContext, cuDevicePrimaryCtxRetain, Handle *, int device)                                 \
  X(releaseContext, cuDevicePrimaryCtxRelease_v2, int device)                                      \
  X(pushContext, cuCtxPushCurrent_v2, Handle)                                                      \
  X(popContext, cuCtxPopCurrent_v2, Handle *)                                                      \
  X(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode, int *)                                 \
  X(memoryInfo, cuMemGetInfo_v2, size_t *freeBytes, size_t *totalBytes)                            \
  X(allocate, cuMemAlloc_v2, Address *, size_t)                                                    \
  X(release, cuMemFree_v2, Address)                                                                \
  X(pointerAttribute, cuPointerGetAttribute, void *, int attribute, Address)                       \
  X(upload, cuMemcpyHtoDAsync_v2, Address, const void *, size_t, Handle stream)                    \
  X(download, cuMemcpyDtoHAsync_v2, void *, Address, size_t, Handle stream)                        \
  X(copy, cuMemcpyDtoDAsync_v2, Address to, Address from, size_t, Handle stream)                   \
  X(createStream, cuStreamCreate, Handle *, unsigned flags)                                        \
  X(destroyStream, cuStreamDestroy_v2, Handle)                                                     \
  X(synchronize, cuStreamSynchronize, Handle)                                                      \
  X(createEvent, cuEventCreate, Handle *, unsigned flags)                                          \
  X(destroyEvent, cuEventDestroy_v2, Handle)                                                       \
  X(recordEvent, cuEventRecord, Handle, Handle stream)                                             \
  X(awaitEvent, cuEventSynchronize, Handle)                                                        \
  X(queryEvent, cuEventQuery, Handle)                                                              \
  X(followEvent, cuStreamWaitEvent, Handle stream, Handle event, unsigned flags)                   \
  X(loadModule, cuModuleLoadDataEx, Handle *, const void *, unsigned optionCount, int *options,    \
    void **values)                                                                                 \
  X(unloadModule, cuModuleUnload, Handle)                                                          \
  X(findFunction, cuModuleGetFunction, Handle *, Handle module, const char *)                      \
  X(setAttribute, cuFuncSetAttribute, Handle, int attribute, int value)                            \
  X(launch, cuLaunchKernel, Handle, unsigned gridX, unsigned gridY, unsigned gridZ,                \
    unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes, Handle stream,        \
    void **parameters, void **extra)                                                               \
  X(createGraph, cuGraphCreate, Handle *, unsigned flags)                                          \
  X(addNode, cuGraphAddKernelNode, Handle *, Handle graph, const Handle *dependencies,             \
    size_t dependencyCount, const KernelNode *)                                                    \
  X(instantiate, cuGraphInstantiateWithFlags, Handle *, Handle graph, unsigned long long flags)    \
  X(updateNode, cuGraphExecKernelNodeSetParams, Handle instance, Handle node, const KernelNode *)  \
  X(destroyGraph, cuGraphDestroy, Handle)                                                          \
  X(launchInstance, cuGraphLaunch, Handle, Handle stream)                                          \
  X(destroyInstance, cuGraphExecDestroy, Handle)

// These are null in a driver that lacks them.
#define TEGULA_CUDA_OPTIONAL_FUNCTIONS(X)                                                          \
  X(encodeTensorMap, cuTensorMapEncodeTiled, void *map, int type, uint32_t rank, Address,          \
    const uint64_t *sizes, const uint64_t *strideBytes, const uint32_t *box,                       \
    const uint32_t *steps, int interleave, int swizzle, int fetch, int fill)

struct Driver {
  /// The library is never unloaded.
  static Result<Driver> load();

  /// Such as "CUDA_ERROR_INVALID_PTX".
  [[nodiscard]] std::string nameOf(Code code) const;
  /// A resource failure that says what was tried, unless `code` is zero.
  Status check(Code code, std::string_view action) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define TEGULA_DECLARE(member, symbol, ...) Code (*member)(__VA_ARGS__) = nullptr;
  TEGULA_CUDA_FUNCTIONS(TEGULA_DECLARE)
  TEGULA_CUDA_OPTIONAL_FUNCTIONS(TEGULA_DECLARE)
#undef TEGULA_DECLARE
};

} // namespace tegula::runtime::cuda
