// Copies between the host and a Vulkan device, through a block that both can reach.
//
// Uploads are collected there, so that all the arguments of a call take one submission and no wait.
#pragma once

#include "runtime/base/tensor_type.h"
#include "runtime/device/vulkan/blocks.h"
#include "runtime/device/vulkan/submitter.h"

namespace tegula::runtime::vulkan {

/// One thread uses it at a time.
class Staging {
public:
  Staging(const Device &device, Submitter &submitter)
      : device_(device), submitter_(submitter), block_(device) {}

  Status open();

  /// It has read `host` when it returns.
  Status addUpload(Place to, Bytes host);
  /// Submits the uploads that were added, so that later submissions see them.
  Status flush();
  /// Also waits for them.
  Status drain();

  /// These two return when they are done.
  Status download(std::span<std::byte> host, Place from);
  Status copy(Place to, Place from, size_t sizeBytes);

private:
  struct Copy {
    Place to;
    Place from;
    size_t sizeBytes;
  };

  Status checkIsOnHost(Bytes host) const;

  const Device &device_;
  Submitter &submitter_;
  Block block_;
  size_t usedBytes_ = 0;
  std::vector<Copy> added_;
  std::vector<VkCommandBuffer> submitted_;
  Submitter::Ticket lastTicket_ = 0;
};

} // namespace tegula::runtime::vulkan
