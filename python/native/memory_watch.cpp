#include "python/native/memory_watch.h"

#include "format/preamble.h"

#include <set>

namespace tegula::python {
namespace {

/// Below this, a checksum takes no longer than asking the system.
constexpr size_t kFewestTrackedBytes = size_t{32} << 10;

/// Never destroyed, since a watch may outlive the statics.
std::set<MemoryWatch *> &allWatches() {
  static auto *watches = new std::set<MemoryWatch *>;
  return *watches;
}

uint64_t checksumBetween(uintptr_t begin, uintptr_t end) {
  return format::checksumOf({reinterpret_cast<const std::byte *>(begin), end - begin});
}

} // namespace

MemoryWatch::MemoryWatch(uintptr_t address, size_t sizeBytes)
    : begin_(address), end_(address + sizeBytes), pages_(Pages::within(address, sizeBytes)) {
  isTrackable_ = pages_.end - pages_.begin >= kFewestTrackedBytes;
  if (!isTrackable_)
    pages_ = {end_, end_};
  edgesChecksum_ = checksumOfEdges();
  pagesChecksum_ = restart();
  isTracked_ = isTrackable_;
  allWatches().insert(this);
}

MemoryWatch::~MemoryWatch() {
  allWatches().erase(this);
}

bool MemoryWatch::hasChanged() {
  if (checksumOfEdges() != edgesChecksum_)
    return true;
  if (isTracked_ && !mayHaveBeenWritten(pages_))
    return false;

  bool isSame = restart() == pagesChecksum_;
  isTracked_ = isTrackable_ && isSame;
  return !isSame;
}

uint64_t MemoryWatch::restart() {
  if (isTrackable_ && mayHaveBeenWritten(pages_)) {
    isTrackable_ = trackWrites(pages_);
    for (MemoryWatch *watch : allWatches())
      watch->isTracked_ &= !watch->pages_.overlaps(pages_);
  }
  uint64_t checksum = checksumBetween(pages_.begin, pages_.end);
  // The checksum has made the pages resident.
  isTrackable_ = isTrackable_ && !mayBeShared(pages_);
  return checksum;
}

uint64_t MemoryWatch::checksumOfEdges() const {
  std::array<uint64_t, 2> both = {checksumBetween(begin_, pages_.begin),
                                  checksumBetween(pages_.end, end_)};
  return format::checksumOf(std::as_bytes(std::span(both)));
}

} // namespace tegula::python
