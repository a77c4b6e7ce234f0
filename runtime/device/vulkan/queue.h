// Runs a session's commands on Vulkan. A recording is a command buffer, and a slot has the memory
// from which that takes its words.
#pragma once

#include "runtime/device/vulkan/recorder.h"
#include "runtime/device/vulkan/staging.h"

#include <mutex>

namespace tegula::runtime::vulkan {

/// What all sessions on a device share.
struct Shared {
  Device device;
  /// For the rest.
  std::mutex mutex;
  Submitter submitter{device};
  Blocks blocks{device};
  Staging staging{device, submitter};
  /// Of `kWordBlockBytes`. Recordings run one after another, so one block serves them all.
  Block words{device};
};

/// Both must outlive the queue.
Result<std::unique_ptr<GpuQueue>> makeQueue(Shared &shared, const Pipelines &pipelines);

} // namespace tegula::runtime::vulkan
