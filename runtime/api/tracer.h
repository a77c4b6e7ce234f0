// Prints the tensors of each launch on standard error, for a module that was compiled to be traced.
//
//   === main_dispatch_0::map_0 (add at model.py:3) inputs ===
//   4xf32=1 2 3 4
#pragma once

#include "runtime/module/dispatches.h"
#include "runtime/vm/launcher.h"

namespace tegula::runtime {

/// Whether some launch of the variant asks to be traced.
bool isTraced(const format::VariantT &variant);

/// Null unless it is. The arguments of a launch must be addresses that the CPU can read. `rank` is
/// for one of several processes, and comes first in each heading.
std::unique_ptr<LaunchObserver> makeTracer(const format::VariantT &variant,
                                           std::optional<uint32_t> rank);

} // namespace tegula::runtime
