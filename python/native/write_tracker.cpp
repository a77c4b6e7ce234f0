#include "python/native/write_tracker.h"

#include "runtime/base/forks.h"

#include <algorithm>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <optional>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tegula::python {
namespace {

// Linux's interface, which is newer than Debian 12's headers.

constexpr int kUserModeOnly = 1;
constexpr uint64_t kProtectsUnpopulated = uint64_t{1} << 13;
constexpr uint64_t kProtectsAsynchronously = uint64_t{1} << 15;

constexpr uint64_t kFailUnlessTracked = 2;
constexpr uint64_t kPageIsWritten = 2;
constexpr uint64_t kPageIsFile = 4;

struct Region {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t categories = 0;
};

struct Scan {
  uint64_t size = sizeof(Scan);
  uint64_t flags = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t walkEnd = 0;
  uint64_t regions = 0;
  uint64_t regionCount = 0;
  uint64_t mostPages = 0;
  uint64_t invertedCategories = 0;
  uint64_t requiredCategories = 0;
  uint64_t anyOfCategories = 0;
  uint64_t returnedCategories = 0;
};

constexpr unsigned long kScanPagemap = _IOWR('f', 16, Scan);

/// Each is -1 if it cannot be had, which makes every request fail.
struct Descriptors {
  int faults = -1;
  int pagemap = -1;
};

/// Those that a child inherits are about its parent's memory.
const Descriptors &descriptors() {
  static Descriptors opened;
  static std::optional<unsigned> forksWhenOpened;
  if (forksWhenOpened == runtime::forkCount)
    return opened;

  forksWhenOpened = runtime::forkCount;
  opened.pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  opened.faults = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | kUserModeOnly));
  uffdio_api api{
      .api = UFFD_API, .features = kProtectsUnpopulated | kProtectsAsynchronously, .ioctls = 0};
  if (opened.faults >= 0 && ioctl(opened.faults, UFFDIO_API, &api) != 0) {
    close(opened.faults);
    opened.faults = -1;
  }
  return opened;
}

bool mayHaveCategory(Pages pages, uint64_t category) {
  Region found;
  Scan scan{.flags = kFailUnlessTracked,
            .start = pages.begin,
            .end = pages.end,
            .regions = reinterpret_cast<uintptr_t>(&found),
            .regionCount = 1,
            .mostPages = 1,
            .requiredCategories = category,
            .returnedCategories = category};
  return ioctl(descriptors().pagemap, kScanPagemap, &scan) != 0;
}

} // namespace

Pages Pages::within(uintptr_t address, size_t sizeBytes) {
  auto pageBytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  uintptr_t begin = (address + pageBytes - 1) / pageBytes * pageBytes;
  return {begin, std::max(begin, (address + sizeBytes) / pageBytes * pageBytes)};
}

bool trackWrites(Pages pages) {
  uffdio_range range{.start = pages.begin, .len = pages.end - pages.begin};
  uffdio_register registration{.range = range, .mode = UFFDIO_REGISTER_MODE_WP, .ioctls = 0};
  uffdio_writeprotect protection{.range = range, .mode = UFFDIO_WRITEPROTECT_MODE_WP};
  return ioctl(descriptors().faults, UFFDIO_REGISTER, &registration) == 0 &&
         ioctl(descriptors().faults, UFFDIO_WRITEPROTECT, &protection) == 0;
}

bool mayBeShared(Pages pages) {
  return mayHaveCategory(pages, kPageIsFile);
}

bool mayHaveBeenWritten(Pages pages) {
  return mayHaveCategory(pages, kPageIsWritten);
}

} // namespace tegula::python
