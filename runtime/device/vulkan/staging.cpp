#include "runtime/device/vulkan/staging.h"

#include <cstring>

namespace tegula::runtime::vulkan {
namespace {

/// A guess: a copy of this size takes far longer than the wait for it.
constexpr size_t kStagingBytes = size_t{8} << 20;
/// Some devices copy faster from such an offset.
constexpr size_t kCopyAlignment = 64;

} // namespace

Status Staging::open() {
  return device_.check(block_.allocate(kStagingBytes, /*isMapped=*/true), "open");
}

/// Whatever this device does not hold is taken for the host's, and touching it would crash.
Status Staging::checkIsOnHost(Bytes host) const {
  if (host.empty() || !isOnAnyDevice(host.data()))
    return {};
  return badInput("cannot use an array on ", device_.name(),
                  " that is on another Vulkan device, or on one that was lost");
}

Status Staging::addUpload(Place to, Bytes host) {
  TEGULA_TRY(checkIsOnHost(host));
  for (size_t done = 0; done < host.size();) {
    if (usedBytes_ == kStagingBytes)
      TEGULA_TRY(drain());
    size_t sizeBytes = std::min(kStagingBytes - usedBytes_, host.size() - done);
    std::memcpy(block_.mapped() + usedBytes_, &host[done], sizeBytes);
    added_.push_back({to.after(done), block_.at(usedBytes_), sizeBytes});
    usedBytes_ += (sizeBytes + kCopyAlignment - 1) / kCopyAlignment * kCopyAlignment;
    done += sizeBytes;
  }
  return {};
}

Status Staging::flush() {
  if (added_.empty())
    return {};
  std::vector<Copy> copies = std::exchange(added_, {});
  auto body = [&](VkCommandBuffer buffer) {
    for (const auto &[to, from, sizeBytes] : copies) {
      VkBufferCopy region{from.offset, to.offset, sizeBytes};
      device_.functions().vkCmdCopyBuffer(buffer, from.buffer, to.buffer, 1, &region);
    }
  };
  TEGULA_ASSIGN(VkCommandBuffer commands, submitter_.record(body));
  submitted_.push_back(commands);
  TEGULA_ASSIGN(lastTicket_, submitter_.submit(commands));
  return {};
}

Status Staging::drain() {
  Status flushed = flush();
  Status done = submitter_.await(lastTicket_);
  for (VkCommandBuffer commands : std::exchange(submitted_, {}))
    submitter_.discard(commands);
  usedBytes_ = 0;
  return flushed.ok() ? done : flushed;
}

Status Staging::download(std::span<std::byte> host, Place from) {
  TEGULA_TRY(checkIsOnHost(host));
  for (size_t done = 0; done < host.size(); done += kStagingBytes) {
    size_t sizeBytes = std::min(kStagingBytes, host.size() - done);
    TEGULA_TRY(copy(block_.at(0), from.after(done), sizeBytes));
    std::memcpy(&host[done], block_.mapped(), sizeBytes);
  }
  return {};
}

Status Staging::copy(Place to, Place from, size_t sizeBytes) {
  TEGULA_TRY(flush());
  if (sizeBytes != 0)
    added_.push_back({to, from, sizeBytes});
  return drain();
}

} // namespace tegula::runtime::vulkan
