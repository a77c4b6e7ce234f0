#include "runtime/device/cuda/kernels.h"

#include "format/gpu_abi.h"
#include "runtime/device/cuda/queue.h"
#include "runtime/device/parallel_loading.h"

namespace tegula::runtime::cuda {
namespace {

constexpr uint64_t kMostTiles = INT32_MAX;
constexpr size_t kLogBytes = 8192;

/// A kernel has faulted or timed out, and the context does nothing more. The codes are cuda.h's.
bool isFaultOfEarlierKernel(Code code) {
  return code == 700 || code == 702 || code == 710 || (code >= 714 && code <= 719);
}

/// A multiprocessor does up to 128 multiply-adds of f32 in a cycle, and memory moves data on both
/// edges of its clock. Tensor cores are faster, which only makes pieces shorter.
GpuRates ratesOf(const Context &context) {
  double operations =
      256e3 * context.attribute(kClockKilohertz) * context.attribute(kMultiprocessorCount);
  double bytes =
      2e3 * context.attribute(kMemoryClockKilohertz) * context.attribute(kMemoryBusBits) / 8;
  // Where a driver does not tell, these are guesses for the smallest GPU of sm_80 or later.
  return {operations > 0 ? operations : 5e11, bytes > 0 ? bytes : 5e10};
}

} // namespace

Kernels::~Kernels() {
  Context::Scope scope(context_);
  for (const Loaded &loaded : loaded_)
    if (loaded.module)
      context_.driver().unloadModule(loaded.module);
}

Status Kernels::load(Bytes code) {
  rates_ = ratesOf(context_);
  return loadInParallel(loaded_.size(), [&](size_t number) {
    if (number == variant_.kernels.size())
      return loadKernel(kTransferKernelName, transferKernelPtx(), 0, loaded_[number]);
    const format::KernelT &kernel = *variant_.kernels[number];
    return loadKernel(kernel.name.c_str(), &code[kernel.entry_offset], kernel.shared_bytes,
                      loaded_[number]);
  });
}

Status Kernels::loadKernel(const char *name, const void *ptx, uint32_t sharedBytes,
                           Loaded &loaded) const {
  Context::Scope scope(context_);
  const Driver &driver = context_.driver();
  std::vector<char> log(kLogBytes + 1);
  std::array options = {kErrorLogBuffer, kErrorLogBufferBytes};
  std::array<void *, 2> values = {log.data(), reinterpret_cast<void *>(kLogBytes)};

  Handle module = nullptr;
  Code code = driver.loadModule(&module, ptx, options.size(), options.data(), values.data());
  if (code == 0) {
    loaded.module = module;
    code = driver.findFunction(&loaded.function, module, name);
  }
  if (uint32_t sizeBytes = format::dynamicSharedBytes(sharedBytes); code == 0 && sizeBytes != 0)
    code =
        driver.setAttribute(loaded.function, kMostDynamicSharedBytes, static_cast<int>(sizeBytes));
  return code == 0 ? Status() : explainFailedLoad(code, name, log.data());
}

/// What is not known to be the machine's fault is the kernel's.
Status Kernels::explainFailedLoad(Code code, std::string_view name, std::string_view log) const {
  const Driver &driver = context_.driver();
  if (code == kUnsupportedPtxVersion) {
    int version = 0;
    driver.version(&version);
    return needs("a newer driver of NVIDIA's than this one for CUDA ", version / 1000, ".",
                 version % 1000 / 10, ": ", log.empty() ? driver.nameOf(code) : "",
                 log.substr(0, log.find('\n')));
  }
  if (code == kCompilerNotFound || code == kCompilerDisabled)
    return needs("the driver's compiler for PTX: ", driver.nameOf(code));
  if (code == kOutOfMemory || isFaultOfEarlierKernel(code))
    return context_.check(code, concat("load kernel ", name, " on"));
  return gpu_.rejection(name, driver.nameOf(code), log);
}

Result<std::unique_ptr<GpuQueue>> Kernels::makeQueue() {
  return cuda::makeQueue(context_, *this);
}

Status Kernels::describe(const GpuCommand &command, KernelLaunch &launch) const {
  uint64_t blockCount = command.count;
  launch.parameters.clear();
  if (command.kind == GpuCommand::Kind::Launch) {
    const format::KernelT &kernel = *variant_.kernels[command.kernel];
    launch.name = kernel.name;
    launch.node = {.function = loaded_[command.kernel].function,
                   .blockX = kernel.workgroup_size,
                   .sharedBytes = format::dynamicSharedBytes(kernel.shared_bytes)};
    for (const GpuCommand::Argument &argument : command.arguments)
      launch.parameters.push_back(const_cast<uint64_t *>(&argument.value));
    TEGULA_TRY(launch.maps.addParameters(context_, kernel, command, launch.parameters));
    if (kernel.is_persistent)
      blockCount =
          std::min<uint64_t>(blockCount, std::max(context_.attribute(kMultiprocessorCount), 1));
  } else {
    launch.name = kTransferKernelName;
    launch.node = {.function = loaded_.back().function, .blockX = kTransferThreads};
    launch.transfer = Transfer::of(command);
    blockCount = launch.transfer.blockCount;
    for (uint64_t &parameter : launch.transfer.parameters)
      launch.parameters.push_back(&parameter);
  }

  if (blockCount > kMostTiles)
    return resourceFailure("kernel ", launch.name, " needs ", blockCount,
                           " workgroups, and CUDA's limit is ", kMostTiles);
  launch.node.gridX = blockCount;
  launch.node.parameters = launch.parameters.data();
  return {};
}

} // namespace tegula::runtime::cuda
