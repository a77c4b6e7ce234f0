// Tells whether some bytes still are what they were, however they might have been changed.
//
// A checksum decides. It reads all of them, so it is skipped for the pages that are known not to
// have been written to (see write_tracker.h).
#pragma once

#include "python/native/write_tracker.h"

namespace tegula::python {

/// The GIL guards all watches.
class MemoryWatch {
public:
  /// The bytes must stay readable for as long as it is asked about them.
  MemoryWatch(uintptr_t address, size_t sizeBytes);
  MemoryWatch(const MemoryWatch &) = delete;
  MemoryWatch &operator=(const MemoryWatch &) = delete;
  ~MemoryWatch();

  bool hasChanged();

private:
  /// Tracks the pages from now on, and gives their checksum.
  uint64_t restart();
  [[nodiscard]] uint64_t checksumOfEdges() const;

  uintptr_t begin_;
  uintptr_t end_;
  /// The edges, outside these, share their pages with other data.
  Pages pages_;
  uint64_t edgesChecksum_ = 0;
  uint64_t pagesChecksum_ = 0;
  bool isTrackable_ = false;
  /// Whether the tracker knows of every write since the pages last had their checksum.
  bool isTracked_ = false;
};

} // namespace tegula::python
