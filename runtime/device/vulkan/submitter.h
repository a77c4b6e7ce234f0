// Records command buffers, gives them to a device's queue, and waits for them.
#pragma once

#include "runtime/device/vulkan/device.h"

#include <deque>
#include <functional>

namespace tegula::runtime::vulkan {

/// One thread uses it at a time.
class Submitter {
public:
  /// Counts submissions from 1. Zero is done from the start.
  using Ticket = uint64_t;

  explicit Submitter(const Device &device) : device_(device), functions_(device.functions()) {}
  Submitter(const Submitter &) = delete;
  Submitter &operator=(const Submitter &) = delete;
  ~Submitter();

  Status open();

  /// A command buffer of what `body` records. It sees all earlier work, and later work and the host
  /// see it.
  Result<VkCommandBuffer> record(const std::function<void(VkCommandBuffer)> &body);
  /// It may be null, and must not be running.
  void discard(VkCommandBuffer commands);
  /// Makes later commands wait for the earlier ones, and see what they wrote.
  void barrier(VkCommandBuffer commands) const;

  Result<Ticket> submit(VkCommandBuffer commands);
  /// Waits for that submission and all before it.
  Status await(Ticket ticket);

private:
  const Device &device_;
  const Functions &functions_;
  VkQueue queue_ = VK_NULL_HANDLE;
  VkCommandPool pool_ = VK_NULL_HANDLE;

  Ticket lastAwaited_ = 0;
  /// One for each later submission.
  std::deque<VkFence> running_;
  std::vector<VkFence> idle_;
};

} // namespace tegula::runtime::vulkan
