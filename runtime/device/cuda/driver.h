// The part of NVIDIA's driver API that the runtime calls, found in libcuda.so.1 at run time.
//
// It is declared here, so that no build needs the toolkit's headers.
#pragma once

#include "runtime/base/status.h"

namespace tegula::runtime::cuda {

/// Zero for success.
using Code = int;
using Address = uint64_t;
/// A context, a stream, a module, a function or a graph.
using Handle = void *;

constexpr Code kOutOfMemory = 2;
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;
constexpr int kMostDynamicSharedBytes = 8;
constexpr int kPointerMemoryType = 2;
constexpr int kPointerDeviceOrdinal = 9;
constexpr unsigned kDeviceMemory = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr int kCaptureThreadLocal = 1;

// Each as the member's name, the symbol, and the parameters.
#define TEGULA_CUDA_FUNCTIONS(X)                                                                   \
  X(init, cuInit, unsigned flags)                                                                  \
  X(errorName, cuGetErrorName, Code, const char **)                                                \
  X(deviceCount, cuDeviceGetCount, int *)                                                          \
  X(device, cuDeviceGet, int *, int index)                                                         \
  X(deviceName, cuDeviceGetName, char *, int length, int device)                                   \
  X(deviceAttribute, cuDeviceGetAttribute, int *, int attribute, int device)                       \
  X(retainContext, cuDevicePrimaryCtxRetain, Handle *, int device)                                 \
  X(releaseContext, cuDevicePrimaryCtxRelease_v2, int device)                                      \
  X(pushContext, cuCtxPushCurrent_v2, Handle)                                                      \
  X(popContext, cuCtxPopCurrent_v2, Handle *)                                                      \
  X(memoryInfo, cuMemGetInfo_v2, size_t *freeBytes, size_t *totalBytes)                            \
  X(allocate, cuMemAlloc_v2, Address *, size_t)                                                    \
  X(release, cuMemFree_v2, Address)                                                                \
  X(pointerAttribute, cuPointerGetAttribute, void *, int attribute, Address)                       \
  X(upload, cuMemcpyHtoDAsync_v2, Address, const void *, size_t, Handle stream)                    \
  X(download, cuMemcpyDtoHAsync_v2, void *, Address, size_t, Handle stream)                        \
  X(copy, cuMemcpyDtoDAsync_v2, Address to, Address from, size_t, Handle stream)                   \
  X(fill8, cuMemsetD8Async, Address, uint8_t, size_t count, Handle stream)                         \
  X(fill16, cuMemsetD16Async, Address, uint16_t, size_t count, Handle stream)                      \
  X(fill32, cuMemsetD32Async, Address, uint32_t, size_t count, Handle stream)                      \
  X(fillRows, cuMemsetD2D32Async, Address, size_t pitch, uint32_t, size_t width, size_t height,    \
    Handle stream)                                                                                 \
  X(createStream, cuStreamCreate, Handle *, unsigned flags)                                        \
  X(destroyStream, cuStreamDestroy_v2, Handle)                                                     \
  X(synchronize, cuStreamSynchronize, Handle)                                                      \
  X(loadModule, cuModuleLoadData, Handle *, const void *)                                          \
  X(unloadModule, cuModuleUnload, Handle)                                                          \
  X(findFunction, cuModuleGetFunction, Handle *, Handle module, const char *)                      \
  X(setAttribute, cuFuncSetAttribute, Handle, int attribute, int value)                            \
  X(launch, cuLaunchKernel, Handle, unsigned gridX, unsigned gridY, unsigned gridZ,                \
    unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes, Handle stream,        \
    void **parameters, void **extra)                                                               \
  X(beginCapture, cuStreamBeginCapture_v2, Handle stream, int mode)                                \
  X(endCapture, cuStreamEndCapture, Handle stream, Handle *graph)                                  \
  X(instantiate, cuGraphInstantiateWithFlags, Handle *, Handle graph, uint64_t flags)              \
  X(destroyGraph, cuGraphDestroy, Handle)                                                          \
  X(launchInstance, cuGraphLaunch, Handle, Handle stream)                                          \
  X(destroyInstance, cuGraphExecDestroy, Handle)

struct Driver {
  /// The library is never unloaded.
  static Result<Driver> load();

  /// A resource failure that says what was tried, unless `code` is zero.
  Status check(Code code, std::string_view action) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define TEGULA_DECLARE(member, symbol, ...) Code (*member)(__VA_ARGS__) = nullptr;
  TEGULA_CUDA_FUNCTIONS(TEGULA_DECLARE)
#undef TEGULA_DECLARE
};

} // namespace tegula::runtime::cuda
