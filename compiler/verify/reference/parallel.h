// Shares the reference's long loops among the cores.
//
// No thread outlives its loop, since `verify` forks between them. Each element is computed by one
// thread, in the same way as by any other, so nothing depends on how many there are.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <cstdint>
#include <functional>

namespace tegula::reference {

/// Does the items from `begin` to before `end`.
using Worker = std::function<void(int64_t begin, int64_t end)>;

/// Has `count` items done, each of about `stepsInItem` scalar ops. `makeWorker` runs on this
/// thread, once for each that takes part, and so may use the MLIR context. The workers may not.
void shareAmongWorkers(int64_t count, int64_t stepsInItem, llvm::function_ref<Worker()> makeWorker);

/// The same, for a worker that has no state.
inline void shareWork(int64_t count, int64_t stepsInItem, const Worker &worker) {
  shareAmongWorkers(count, stepsInItem, [&] { return worker; });
}

} // namespace tegula::reference
