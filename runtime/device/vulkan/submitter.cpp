#include "runtime/device/vulkan/submitter.h"

namespace tegula::runtime::vulkan {
namespace {

constexpr std::string_view kRun = "run work on";

} // namespace

Submitter::~Submitter() {
  idle_.insert(idle_.end(), running_.begin(), running_.end());
  for (VkFence fence : idle_)
    functions_.vkDestroyFence(device_.handle(), fence, nullptr);
  if (pool_)
    functions_.vkDestroyCommandPool(device_.handle(), pool_, nullptr);
}

Status Submitter::open() {
  functions_.vkGetDeviceQueue(device_.handle(), device_.queueFamily(), 0, &queue_);
  VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                               .queueFamilyIndex = device_.queueFamily()};
  return device_.check(functions_.vkCreateCommandPool(device_.handle(), &pool, nullptr, &pool_),
                       "open");
}

Result<VkCommandBuffer> Submitter::record(const std::function<void(VkCommandBuffer)> &body) {
  constexpr std::string_view kVerb = "record commands for";
  VkCommandBufferAllocateInfo request{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                      .commandPool = pool_,
                                      .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                      .commandBufferCount = 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  TEGULA_TRY(device_.check(
      functions_.vkAllocateCommandBuffers(device_.handle(), &request, &commands), kVerb));

  VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkResult result = functions_.vkBeginCommandBuffer(commands, &begin);
  if (result == VK_SUCCESS) {
    body(commands);
    barrier(commands);
    result = functions_.vkEndCommandBuffer(commands);
  }
  if (result != VK_SUCCESS) {
    discard(commands);
    return device_.check(result, kVerb);
  }
  return commands;
}

void Submitter::discard(VkCommandBuffer commands) {
  if (commands)
    functions_.vkFreeCommandBuffers(device_.handle(), pool_, 1, &commands);
}

void Submitter::barrier(VkCommandBuffer commands) const {
  constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT |
                                           VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT |
                                           VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  constexpr VkAccessFlags kReads = VK_ACCESS_INDIRECT_COMMAND_READ_BIT | VK_ACCESS_SHADER_READ_BIT |
                                   VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT;
  VkMemoryBarrier all{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                      .srcAccessMask = kWrites,
                      .dstAccessMask = kWrites | kReads};
  functions_.vkCmdPipelineBarrier(commands, kStages, kStages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                                  &all, 0, nullptr, 0, nullptr);
}

Result<Submitter::Ticket> Submitter::submit(VkCommandBuffer commands) {
  if (device_.isLost())
    return device_.check(VK_ERROR_DEVICE_LOST, kRun);
  if (idle_.empty()) {
    VkFenceCreateInfo request{.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkFence fence = VK_NULL_HANDLE;
    TEGULA_TRY(
        device_.check(functions_.vkCreateFence(device_.handle(), &request, nullptr, &fence), kRun));
    idle_.push_back(fence);
  }

  VkFence fence = idle_.back();
  VkSubmitInfo submission{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .commandBufferCount = 1,
                          .pCommandBuffers = &commands};
  TEGULA_TRY(device_.check(functions_.vkResetFences(device_.handle(), 1, &fence), kRun));
  TEGULA_TRY(device_.check(functions_.vkQueueSubmit(queue_, 1, &submission, fence), kRun));
  idle_.pop_back();
  running_.push_back(fence);
  return lastAwaited_ + running_.size();
}

/// On a lost device a wait ends all the same, and may even succeed. Each submission is still waited
/// for, since only then may its buffers be destroyed.
Status Submitter::await(Ticket ticket) {
  Status outcome;
  for (; lastAwaited_ < ticket; ++lastAwaited_) {
    VkFence fence = running_.front();
    running_.pop_front();
    idle_.push_back(fence);
    Status status = device_.check(
        functions_.vkWaitForFences(device_.handle(), 1, &fence, VK_TRUE, UINT64_MAX), kRun);
    outcome = outcome.ok() ? status : outcome;
  }
  return device_.isLost() ? device_.check(VK_ERROR_DEVICE_LOST, kRun) : outcome;
}

} // namespace tegula::runtime::vulkan
