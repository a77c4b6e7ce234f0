#include "runtime/device/gpu.h"

namespace tegula::runtime {

Status Gpu::checkProcess() const {
  if (!isInherited())
    return {};
  return resourceFailure("cannot use ", name_, " in a process that was forked after it was opened");
}

Status Gpu::rejection(std::string_view kernel, std::string_view reason,
                      std::string_view log) const {
  log = log.substr(0, log.find_last_not_of(" \n") + 1);
  return internalError(name_, " rejects kernel ", kernel, ": ", reason, log.empty() ? "" : "\n",
                       log);
}

Status Gpu::outOfMemory(size_t sizeBytes, uint64_t usedBytes, uint64_t totalBytes) const {
  return resourceFailure("out of memory on ", name_, ": cannot allocate ", describeSize(sizeBytes),
                         ", with ", describeSize(usedBytes), " in use and ",
                         describeSize(totalBytes), " in all");
}

} // namespace tegula::runtime
