#include "runtime/device/gpu_code.h"

#include "format/bytecode.h"
#include "format/gpu_abi.h"
#include "runtime/device/gpu_queue.h"

#include <atomic>
#include <map>
#include <mutex>
#include <set>

namespace tegula::runtime {
namespace {

std::set<uint32_t> blobsReadBy(const format::VariantT &variant) {
  std::set<uint32_t> blobs;
  for (const auto &program : variant.programs)
    for (const format::Instruction &instruction : format::decode(program->code))
      if (instruction.info->opcode == format::Opcode::Constant)
        blobs.insert(instruction.operands[1]);
  return blobs;
}

/// The open GPUs of one kind. Modules share one for as long as any has it open, so each can use the
/// others' memory.
class OpenGpus {
public:
  Result<std::shared_ptr<Gpu>> open(const std::string &kind, std::optional<uint32_t> index) {
    // This comes before the lock, which a thread of the parent's may have held.
    if (useCount_ > 0 && forksWhenUsed_ != forkCount)
      return needs("a process that was not forked after its parent used ", kind);
    forksWhenUsed_ = forkCount;
    ++useCount_;

    Result<std::shared_ptr<Gpu>> gpu = findOrOpen(kind, index);
    if (gpu.ok())
      return gpu;
    --useCount_;
    return isUnmetNeed(gpu.status()) ? gpu.status()
                                     : needs("a GPU that works: ", gpu.status().message());
  }

private:
  std::shared_ptr<Gpu> find(const std::string &name) {
    std::shared_ptr<Gpu> gpu = byName_[name].lock();
    return gpu && !gpu->isLost() ? gpu : nullptr;
  }

  Result<std::shared_ptr<Gpu>> findOrOpen(const std::string &kind, std::optional<uint32_t> index) {
    std::scoped_lock lock(mutex_);
    std::string asked = index ? concat(kind, ":", *index) : kind;
    if (std::shared_ptr<Gpu> gpu = find(asked))
      return gpu;

    TEGULA_ASSIGN(std::unique_ptr<Gpu> opened,
                  kind == format::kCudaArchitecture ? openCuda(index) : openVulkan(index));
    std::shared_ptr<Gpu> gpu = find(opened->name());
    if (!gpu)
      gpu = ownInThisProcess(std::move(opened));
    byName_[asked] = byName_[gpu->name()] = gpu;
    return gpu;
  }

  /// The calls of `open` that have not failed. A driver stays started when its GPUs are closed.
  std::atomic<uint64_t> useCount_ = 0;
  std::atomic<unsigned> forksWhenUsed_ = 0;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Gpu>> byName_;
};

Result<std::shared_ptr<Gpu>> openShared(const std::string &kind, std::optional<uint32_t> index) {
  static OpenGpus cuda;
  static OpenGpus vulkan;
  return (kind == format::kCudaArchitecture ? cuda : vulkan).open(kind, index);
}

} // namespace

Result<GpuCode> GpuCode::load(const Module &module, const format::VariantT &variant,
                              std::optional<uint32_t> index, std::shared_ptr<Gpu> open) {
  GpuCode code{&variant, std::move(open), nullptr};
  if (!code.gpu) {
    TEGULA_ASSIGN(code.gpu, openShared(variant.architecture, index));
  }
  TEGULA_TRY(code.gpu->checkProcess());
  TEGULA_ASSIGN(std::unique_ptr<GpuKernels> kernels,
                code.gpu->load(variant, module.codeOf(variant)));
  code.kernels = ownInThisProcess(std::move(kernels));
  return code;
}

Result<GpuConstants> GpuConstants::upload(const Module &module, const GpuCode &code) {
  std::set<uint32_t> read = blobsReadBy(*code.variant);
  std::vector<uint64_t> sizes;
  sizes.reserve(read.size());
  for (uint32_t blob : read)
    sizes.push_back(module.blob(blob).size());

  GpuConstants constants;
  TEGULA_ASSIGN(constants.memory, PackedMemory::allocate(sizes, code.gpu.get()).at("the weights"));
  constants.blobs.resize(module.blobs().size());
  auto buffer = constants.memory.buffers.begin();
  for (uint32_t blob : read) {
    TEGULA_TRY(code.gpu->upload(*buffer, module.blob(blob)));
    constants.blobs[blob] = *buffer++;
  }
  return constants;
}

} // namespace tegula::runtime
