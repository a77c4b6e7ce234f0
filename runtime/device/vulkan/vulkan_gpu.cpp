// A GPU through Vulkan. A kernel is a compute pipeline, and a recording a command buffer.
#include "format/gpu_abi.h"
#include "runtime/device/vulkan/recorder.h"

#include <cstring>
#include <mutex>

namespace tegula::runtime {
namespace {

using namespace vulkan;

/// Copies between the host and the device pass through this much mapped memory.
constexpr size_t kStagingBytes = size_t{8} << 20;

class VulkanGpu final : public Gpu {
public:
  ~VulkanGpu() override {
    if (layout_)
      device_.functions().vkDestroyPipelineLayout(device_.handle(), layout_, nullptr);
  }

  Status open(std::optional<uint32_t> index) {
    TEGULA_TRY(device_.open(index));
    name_ = device_.name();
    model_ = device_.properties().deviceName;
    isEmulated_ = device_.properties().deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;

    TEGULA_TRY(device_.check(staging_.allocate(kStagingBytes, /*isMapped=*/true), "open"));
    TEGULA_TRY(device_.check(status_.allocate(sizeof(uint32_t), /*isMapped=*/true), "open"));
    TEGULA_TRY(device_.check(arguments_.allocate(kArgumentBlockBytes, /*isMapped=*/false), "open"));

    VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(format::VulkanLaunch)};
    VkPipelineLayoutCreateInfo request{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .pushConstantRangeCount = 1,
                                       .pPushConstantRanges = &constants};
    return device_.check(
        device_.functions().vkCreatePipelineLayout(device_.handle(), &request, nullptr, &layout_),
        "open");
  }

  Result<std::byte *> allocate(size_t sizeBytes) override {
    std::scoped_lock lock(mutex_);
    if (std::byte *address = blocks_.allocate(sizeBytes))
      return address;
    if (sizeBytes > device_.largestBlockBytes() && sizeBytes <= blocks_.totalBytes())
      return resourceFailure("out of memory on ", name_, ": cannot allocate ",
                             describeSize(sizeBytes), ", since its maxMemoryAllocationSize is ",
                             describeSize(device_.largestBlockBytes()));
    return outOfMemory(sizeBytes, blocks_.usedBytes(), blocks_.totalBytes());
  }

  void release(std::byte *address, size_t /*sizeBytes*/) override {
    std::scoped_lock lock(mutex_);
    blocks_.release(address);
    ++releaseCount_;
  }

  bool holds(const void *address) override {
    std::scoped_lock lock(mutex_);
    return blocks_.find(reinterpret_cast<uintptr_t>(address)).buffer != VK_NULL_HANDLE;
  }

  Status upload(std::span<std::byte> to, Bytes host) override {
    std::scoped_lock lock(mutex_);
    for (size_t done = 0; done < to.size(); done += kStagingBytes) {
      size_t sizeBytes = std::min(kStagingBytes, to.size() - done);
      std::memcpy(staging_.mapped(), &host[done], sizeBytes);
      TEGULA_TRY(copyNow(placeOf(&to[done]), {staging_.buffer()}, sizeBytes));
    }
    return {};
  }

  Status download(std::span<std::byte> host, Bytes from) override {
    std::scoped_lock lock(mutex_);
    for (size_t done = 0; done < from.size(); done += kStagingBytes) {
      size_t sizeBytes = std::min(kStagingBytes, from.size() - done);
      TEGULA_TRY(copyNow({staging_.buffer()}, placeOf(&from[done]), sizeBytes));
      std::memcpy(&host[done], staging_.mapped(), sizeBytes);
    }
    return {};
  }

  Result<std::unique_ptr<GpuKernels>> load(const format::VariantT &variant, Bytes code) override {
    TEGULA_TRY(device_.checkSuits(variant));
    auto kernels = std::make_unique<Kernels>(*this);
    for (const auto &kernel : variant.kernels)
      TEGULA_TRY(
          kernels->add(kernel->name, code.subspan(kernel->entry_offset, kernel->code_bytes)));
    return std::unique_ptr<GpuKernels>(std::move(kernels));
  }

private:
  class Recording final : public GpuRecording {
  public:
    Recording(VulkanGpu &gpu, VkCommandBuffer commands) : gpu_(gpu), commands_(commands) {}
    Recording(const Recording &) = delete;
    Recording &operator=(const Recording &) = delete;

    ~Recording() override {
      std::scoped_lock lock(gpu_.mutex_);
      gpu_.device_.discard(commands_);
    }

    Status run() override {
      std::scoped_lock lock(gpu_.mutex_);
      uint32_t status = 0;
      std::memcpy(gpu_.status_.mapped(), &status, sizeof(status));
      TEGULA_TRY(gpu_.device_.run(commands_));
      std::memcpy(&status, gpu_.status_.mapped(), sizeof(status));
      if (status == format::kLoopsWereEnded)
        return resourceFailure(gpu_.name(), " (", gpu_.model(), ") ended a kernel's loops early: ",
                               "the kernel needs more rounds than this device's loop limit");
      return status == 0 ? Status() : internalError("a kernel failed with status ", status);
    }

  private:
    VulkanGpu &gpu_;
    VkCommandBuffer commands_;
  };

  class Kernels final : public GpuKernels {
  public:
    explicit Kernels(VulkanGpu &gpu)
        : gpu_(gpu), functions_(gpu.device_.functions()), device_(gpu.device_.handle()) {}
    Kernels(const Kernels &) = delete;
    Kernels &operator=(const Kernels &) = delete;

    ~Kernels() override {
      for (VkPipeline pipeline : pipelines_)
        functions_.vkDestroyPipeline(device_, pipeline, nullptr);
    }

    Status add(const std::string &name, Bytes code) {
      std::string verb = concat("load kernel ", name, " on");
      VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = code.size(),
                                      .pCode = reinterpret_cast<const uint32_t *>(code.data())};
      VkShaderModule shader = VK_NULL_HANDLE;
      TEGULA_TRY(gpu_.device_.check(
          functions_.vkCreateShaderModule(device_, &source, nullptr, &shader), verb));

      VkComputePipelineCreateInfo request{
          .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
          .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                    .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                    .module = shader,
                    .pName = format::kVulkanEntryName},
          .layout = gpu_.layout_};
      VkResult result = functions_.vkCreateComputePipelines(device_, VK_NULL_HANDLE, 1, &request,
                                                            nullptr, &pipelines_.emplace_back());
      functions_.vkDestroyShaderModule(device_, shader, nullptr);
      return gpu_.device_.check(result, verb);
    }

    Result<std::unique_ptr<GpuRecording>> record(std::span<const GpuCommand> commands) override {
      std::scoped_lock lock(gpu_.mutex_);
      RecordingContext context{gpu_.device_,           gpu_.blocks_, gpu_.arguments_,
                               gpu_.status_.address(), gpu_.layout_, pipelines_};
      auto body = [&](VkCommandBuffer buffer) { recordCommands(context, commands, buffer); };
      TEGULA_ASSIGN(VkCommandBuffer recorded, gpu_.device_.record(body));
      return std::unique_ptr<GpuRecording>(new Recording(gpu_, recorded));
    }

  private:
    VulkanGpu &gpu_;
    const Functions &functions_;
    VkDevice device_;
    std::vector<VkPipeline> pipelines_;
  };

  [[nodiscard]] Place placeOf(const std::byte *address) const {
    return blocks_.find(reinterpret_cast<uintptr_t>(address));
  }

  Status copyNow(Place to, Place from, size_t sizeBytes) {
    auto body = [&](VkCommandBuffer buffer) {
      VkBufferCopy region{from.offset, to.offset, sizeBytes};
      device_.functions().vkCmdCopyBuffer(buffer, from.buffer, to.buffer, 1, &region);
    };
    TEGULA_ASSIGN(VkCommandBuffer commands, device_.record(body));
    Status status = device_.run(commands);
    device_.discard(commands);
    return status;
  }

  std::mutex mutex_;
  Device device_;
  Blocks blocks_{device_};
  Block staging_{device_};
  Block status_{device_};
  Block arguments_{device_};
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
};

} // namespace

Result<std::shared_ptr<Gpu>> openVulkan(std::optional<uint32_t> index) {
  auto gpu = std::make_shared<VulkanGpu>();
  TEGULA_TRY(gpu->open(index));
  return std::shared_ptr<Gpu>(std::move(gpu));
}

} // namespace tegula::runtime
