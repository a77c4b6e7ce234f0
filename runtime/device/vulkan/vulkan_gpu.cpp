// A GPU through Vulkan: its memory, and the way to its kernels.
#include "runtime/device/gpu_choice.h"
#include "runtime/device/vulkan/queue.h"

namespace tegula::runtime {
namespace {

using namespace vulkan;

class Kernels final : public GpuKernels {
public:
  explicit Kernels(Shared &shared) : shared_(shared), pipelines_(shared.device) {}

  Pipelines &pipelines() { return pipelines_; }

  /// Vulkan tells nothing of a device's speed. These are guesses, for a small one of each type.
  [[nodiscard]] GpuRates rates() const override {
    const VkPhysicalDeviceProperties &properties = shared_.device.properties();
    uint64_t mostTiles = properties.limits.maxComputeWorkGroupCount[0];
    if (properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU)
      return {2e12, 1e11, /*areGuessed=*/true, mostTiles};
    if (properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU)
      return {2e11, 2e10, /*areGuessed=*/true, mostTiles};
    // Software has no watchdog, and its time depends on what else the CPU does.
    return {1e10, 1e9, /*areGuessed=*/false, mostTiles};
  }

  Result<std::unique_ptr<GpuQueue>> makeQueue() override {
    return vulkan::makeQueue(shared_, pipelines_);
  }

private:
  Shared &shared_;
  Pipelines pipelines_;
};

class VulkanGpu final : public Gpu {
public:
  Status open(std::optional<uint32_t> index) {
    TEGULA_TRY(device_.open(index));
    name_ = device_.name();
    model_ = device_.properties().deviceName;
    isEmulated_ = device_.properties().deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;

    TEGULA_TRY(shared_.submitter.open());
    TEGULA_TRY(shared_.staging.open());
    return device_.check(shared_.words.allocate(kWordBlockBytes, /*isMapped=*/false), "open");
  }

  [[nodiscard]] bool isLost() const override { return device_.isLost(); }

  Result<std::byte *> allocate(size_t sizeBytes) override {
    TEGULA_TRY(checkProcess());
    if (isLost())
      return device_.check(VK_ERROR_DEVICE_LOST, "allocate memory on");
    std::scoped_lock lock(shared_.mutex);
    if (std::byte *address = blocks_.allocate(sizeBytes))
      return address;
    if (blocks_.areTooMany())
      return resourceFailure("too many arrays on ", name_, ": its maxMemoryAllocationCount is ",
                             device_.properties().limits.maxMemoryAllocationCount);
    if (sizeBytes > device_.largestBlockBytes() && sizeBytes <= blocks_.totalBytes())
      return resourceFailure("out of memory on ", name_, ": cannot allocate ",
                             describeSize(sizeBytes), ", since its maxMemoryAllocationSize is ",
                             describeSize(device_.largestBlockBytes()));
    return outOfMemory(sizeBytes, blocks_.usedBytes(), blocks_.totalBytes());
  }

  void release(std::byte *address, size_t /*sizeBytes*/) override {
    if (isInherited())
      return;
    std::scoped_lock lock(shared_.mutex);
    blocks_.release(address);
  }

  bool holds(const void *address) override {
    if (isInherited())
      return false;
    std::scoped_lock lock(shared_.mutex);
    return blocks_.find(address).buffer != VK_NULL_HANDLE;
  }

  Status upload(std::span<std::byte> to, Bytes host) override {
    TEGULA_TRY(checkProcess());
    std::scoped_lock lock(shared_.mutex);
    TEGULA_TRY(shared_.staging.addUpload(blocks_.find(to.data()), host));
    return shared_.staging.drain();
  }

  Status download(std::span<std::byte> host, Bytes from) override {
    TEGULA_TRY(checkProcess());
    std::scoped_lock lock(shared_.mutex);
    return shared_.staging.download(host, blocks_.find(from.data()));
  }

  Status copy(std::span<std::byte> to, Bytes from) override {
    TEGULA_TRY(checkProcess());
    std::scoped_lock lock(shared_.mutex);
    return shared_.staging.copy(blocks_.find(to.data()), blocks_.find(from.data()), to.size());
  }

  Result<std::unique_ptr<GpuKernels>> load(const format::VariantT &variant, Bytes code) override {
    TEGULA_TRY(device_.checkSuits(variant));
    auto kernels = std::make_unique<Kernels>(shared_);
    TEGULA_TRY(kernels->pipelines().load(*this, variant, code));
    return std::unique_ptr<GpuKernels>(std::move(kernels));
  }

private:
  Shared shared_;
  Device &device_ = shared_.device;
  Blocks &blocks_ = shared_.blocks;
};

} // namespace

Result<std::unique_ptr<Gpu>> openVulkan(std::optional<uint32_t> index) {
  auto gpu = std::make_unique<VulkanGpu>();
  TEGULA_TRY(gpu->open(index));
  return std::unique_ptr<Gpu>(std::move(gpu));
}

std::vector<uint32_t> listVulkan() {
  return Device::listBest();
}

} // namespace tegula::runtime
