// A driver compiles each kernel as it loads it, and a model has hundreds. So several threads load.
#pragma once

#include "runtime/base/status.h"

#include <functional>

namespace tegula::runtime {

/// Calls `load` with each number below `count`, or until one fails. The failure that it gives is
/// that of the lowest number, so it is the same in each run. No thread outlives it.
Status loadInParallel(size_t count, const std::function<Status(size_t)> &load);

} // namespace tegula::runtime
