#include "runtime/device/gpu_code.h"

#include "format/bytecode.h"
#include "format/gpu_abi.h"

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

/// Modules share a GPU for as long as any has it open, so each can use the others' memory.
Result<std::shared_ptr<Gpu>> openShared(const std::string &kind, std::optional<uint32_t> index) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Gpu>> byName;
  std::scoped_lock lock(mutex);
  std::weak_ptr<Gpu> &asked = byName[index ? concat(kind, ":", *index) : kind];
  if (std::shared_ptr<Gpu> gpu = asked.lock())
    return gpu;

  TEGULA_ASSIGN(std::shared_ptr<Gpu> gpu,
                kind == format::kCudaArchitecture ? openCuda(index) : openVulkan(index));
  if (std::shared_ptr<Gpu> earlier = byName[gpu->name()].lock())
    gpu = earlier;
  asked = byName[gpu->name()] = gpu;
  return gpu;
}

} // namespace

Result<GpuCode> GpuCode::load(const Module &module, const format::VariantT &variant,
                              std::optional<uint32_t> index, std::shared_ptr<Gpu> open) {
  GpuCode code{&variant, std::move(open), nullptr};
  if (!code.gpu) {
    TEGULA_ASSIGN(code.gpu, openShared(variant.architecture, index));
  }
  TEGULA_ASSIGN(code.kernels, code.gpu->load(variant, module.codeOf(variant)));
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
