// For a build without GPUs. One that is linked statically could not load their drivers.
#include "runtime/device/gpu.h"
#include "runtime/device/gpu_choice.h"

namespace tegula::runtime {

Result<std::unique_ptr<Gpu>> openCuda(std::optional<uint32_t> /*index*/) {
  return needs("a runtime that was built with TEGULA_GPUS");
}

Result<std::unique_ptr<Gpu>> openVulkan(std::optional<uint32_t> index) {
  return openCuda(index);
}

std::vector<uint32_t> listCuda() {
  return {};
}

std::vector<uint32_t> listVulkan() {
  return {};
}

} // namespace tegula::runtime
