// What a module says about the memory of a function, ready to be shown.
#pragma once

#include "runtime/module/module.h"

namespace tegula::tool {

/// A module marks what is not known before a call with -1.
std::string sizeAsText(int64_t sizeBytes);

struct MemorySummary {
  struct Part {
    std::string_view key;
    std::string_view label;
    int64_t sizeBytes;
  };

  /// Checks the indices in the memory map, which running a module never needs to.
  static runtime::Result<MemorySummary> of(const format::ProgramT &program);

  /// The user's name for the op that makes it, or else the kernel's.
  [[nodiscard]] std::string_view nameOf(const format::Transient &transient) const;

  /// Never null.
  const format::MemoryMapT *map;
  /// They add up to the peak.
  std::vector<Part> parts = {};
  /// Of the transients, for each step.
  std::vector<int64_t> liveBytes = {};
  size_t peakStep = 0;
  /// Largest first.
  std::vector<format::Transient> liveAtPeak = {};
};

} // namespace tegula::tool
