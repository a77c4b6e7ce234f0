// A variant's kernels as a Vulkan driver has compiled them.
#pragma once

#include "runtime/device/gpu.h"
#include "runtime/device/vulkan/device.h"

namespace tegula::runtime::vulkan {

class Pipelines {
public:
  explicit Pipelines(const Device &device) : device_(device), functions_(device.functions()) {}
  Pipelines(const Pipelines &) = delete;
  Pipelines &operator=(const Pipelines &) = delete;
  ~Pipelines();

  /// `gpu` is that of the device.
  Status load(const Gpu &gpu, const format::VariantT &variant, Bytes code);

  [[nodiscard]] VkPipelineLayout layout() const { return layout_; }
  [[nodiscard]] VkPipeline of(uint32_t kernel) const { return pipelines_[kernel]; }

private:
  VkResult compile(std::span<const uint32_t> words, VkPipeline &pipeline) const;
  VkResult compileWithLog(std::span<const uint32_t> words, VkPipeline &pipeline,
                          std::string &log) const;

  const Device &device_;
  const Functions &functions_;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  std::vector<VkPipeline> pipelines_;
};

} // namespace tegula::runtime::vulkan
