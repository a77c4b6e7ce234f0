// Runs the module and the reference side by side, one launch at a time.
//
// The reference walks the module's own host code, with a separate memory for every buffer. At each
// launch it computes what the kernel's body on tensors gives, checks the real results against that,
// and then takes them for its own. So rounding never adds up from kernel to kernel, and whatever a
// kernel or the caller later reads must be the same to the bit. If it is not, the plan has given
// one place to two buffers, or the host program is wrong.
//
// Of a program for several processes, each has a module and a reference of its own. The references
// exchange what the real kernels wrote, and each module receives what its reference does.
#pragma once

#include "compiler/verify/build.h"
#include "compiler/verify/child_process.h"
#include "compiler/verify/findings.h"
#include "compiler/verify/guarded_launches.h"

namespace tegula::verify {

struct Call {
  std::string function;
  ByRank arguments;
  /// How often it is made. The second call shows what the first has left in the state.
  int count = 1;
};

/// What one process did in all calls.
struct History {
  /// The start of an exchange, or with `received` its finish.
  struct Step {
    Tensor sent;
    std::optional<Tensor> received = std::nullopt;
  };

  Tensors results;
  /// Only if there is a joined module to check with them.
  std::vector<Step> steps;
};

/// Starts the process that makes `call` as `calls` says.
runtime::Result<std::unique_ptr<ChildProcess>> startCalls(ModuleCalls calls, const Call &call,
                                                          uint32_t rank);

/// Gives one for each process, unless it leaves a finding in `report`.
runtime::Result<std::vector<History>> runInLockstep(const Build &build, const Call &call,
                                                    size_t threadCount, Report &report);

/// What comes before a place, where a build has several processes: "rank 1, ".
std::string nameOfRank(const Build &build, uint32_t rank);

} // namespace tegula::verify
