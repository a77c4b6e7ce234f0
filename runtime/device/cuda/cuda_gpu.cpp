// A GPU through CUDA's driver API: its memory, and the way to its kernels.
#include "runtime/device/cuda/kernels.h"
#include "runtime/device/gpu_choice.h"

#include <numeric>

namespace tegula::runtime {
namespace {

using namespace cuda;

class CudaGpu final : public Gpu {
public:
  explicit CudaGpu(const Driver &driver) : context_(driver), driver_(context_.driver()) {}

  Status open(uint32_t index) {
    TEGULA_TRY(context_.open(index));
    name_ = context_.name();
    model_ = context_.model();
    return {};
  }

  Result<std::byte *> allocate(size_t sizeBytes) override {
    TEGULA_TRY(checkProcess());
    Context::Scope scope(context_);
    Address address = 0;
    Code code = driver_.allocate(&address, std::max<size_t>(sizeBytes, 1));
    if (code == kOutOfMemory) {
      size_t freeBytes = 0;
      size_t totalBytes = 0;
      driver_.memoryInfo(&freeBytes, &totalBytes);
      return outOfMemory(sizeBytes, totalBytes - freeBytes, totalBytes);
    }
    TEGULA_TRY(context_.check(code, "allocate memory on"));
    return reinterpret_cast<std::byte *>(address);
  }

  void release(std::byte *address, size_t /*sizeBytes*/) override {
    if (isInherited())
      return;
    Context::Scope scope(context_);
    driver_.release(addressOf(address));
  }

  bool holds(const void *address) override {
    if (isInherited())
      return false;
    Context::Scope scope(context_);
    unsigned type = 0;
    int index = -1;
    return driver_.pointerAttribute(&type, kPointerMemoryType, addressOf(address)) == 0 &&
           type == kDeviceMemory &&
           driver_.pointerAttribute(&index, kPointerDeviceOrdinal, addressOf(address)) == 0 &&
           index == context_.index();
  }

  Status upload(std::span<std::byte> to, Bytes host) override {
    return copyNow(driver_.upload, addressOf(to.data()), host.data(), to.size(), "copy to");
  }

  Status download(std::span<std::byte> host, Bytes from) override {
    return copyNow(driver_.download, host.data(), addressOf(from.data()), from.size(), "copy from");
  }

  Status copy(std::span<std::byte> to, Bytes from) override {
    return copyNow(driver_.copy, addressOf(to.data()), addressOf(from.data()), to.size(),
                   "copy memory on");
  }

  Result<std::unique_ptr<GpuKernels>> load(const format::VariantT &variant, Bytes code) override {
    for (const std::string &feature : variant.features)
      TEGULA_TRY(context_.checkFeature(feature));
    auto kernels = std::make_unique<Kernels>(*this, context_, variant);
    TEGULA_TRY(kernels->load(code));
    return std::unique_ptr<GpuKernels>(std::move(kernels));
  }

private:
  Status copyNow(auto start, auto to, auto from, size_t sizeBytes, std::string_view verb) {
    TEGULA_TRY(checkProcess());
    if (sizeBytes == 0)
      return {};
    Context::Scope scope(context_);
    return context_.await(start(to, from, sizeBytes, context_.stream()), verb);
  }

  Context context_;
  const Driver &driver_;
};

} // namespace

Result<std::unique_ptr<Gpu>> openCuda(std::optional<uint32_t> index) {
  TEGULA_ASSIGN(Driver driver, Driver::load());
  auto gpu = std::make_unique<CudaGpu>(driver);
  // The driver lists the fastest first.
  TEGULA_TRY(gpu->open(index.value_or(0)));
  return std::unique_ptr<Gpu>(std::move(gpu));
}

std::vector<uint32_t> listCuda() {
  Result<Driver> driver = Driver::load();
  int count = 0;
  if (!driver.ok() || driver->deviceCount(&count) != 0)
    return {};
  std::vector<uint32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

} // namespace tegula::runtime
