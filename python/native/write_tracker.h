// Asks Linux which pages have been written to.
//
// From 6.7 on, a userfaultfd can protect pages asynchronously: a write takes the protection off and
// goes on, whether it is the program's or a system call's, and nobody is signalled. Asking then
// costs a look at the page table. Older systems and many containers refuse, and nothing is tracked
// there.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tegula::python {

/// Whole pages, by address.
struct Pages {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  /// Those that lie entirely within these bytes.
  static Pages within(uintptr_t address, size_t sizeBytes);

  [[nodiscard]] bool overlaps(Pages other) const { return begin < other.end && other.begin < end; }
};

/// Starts anew for these pages, and forgets earlier writes. False if they cannot be tracked.
bool trackWrites(Pages pages);

/// Whether any of those that are resident is a file's or shared, so that other processes can change
/// it unseen. Only for pages that are tracked.
bool mayBeShared(Pages pages);

/// False only if they are tracked, and this process has written to none since.
bool mayHaveBeenWritten(Pages pages);

} // namespace tegula::python
