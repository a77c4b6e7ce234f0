// What a memory budget asks of the runtime.
//
// The compiler fits a function into its budget with scratch for one worker. What is left over
// decides how many more there can be. Results never depend on their number.
#pragma once

#include "format/module_generated.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace tegula::runtime {

inline bool hasBudget(const format::ProgramT &program) {
  return program.budget_bytes >= 0;
}

/// Whether there is room for an arena that another function has made larger than this one needs.
inline bool mayKeepArena(const format::ProgramT &program, uint64_t arenaBytes) {
  return !hasBudget(program) || arenaBytes <= program.arena_bytes ||
         (program.peak_bytes >= 0 &&
          std::cmp_less_equal(arenaBytes - program.arena_bytes,
                              program.budget_bytes - program.peak_bytes));
}

/// How many workers keep every function of `variant` within its budget.
inline size_t mostWorkersFor(const format::VariantT &variant) {
  // The functions of a session share its scratch.
  int64_t scratchBytes = 0;
  for (const auto &program : variant.programs)
    scratchBytes = std::max(scratchBytes, program->scratch_bytes);

  size_t most = std::numeric_limits<size_t>::max();
  for (const auto &program : variant.programs) {
    if (!hasBudget(*program) || scratchBytes == 0)
      continue;
    int64_t peakBytes = std::clamp<int64_t>(program->peak_bytes, 0, program->budget_bytes);
    most =
        std::min(most, 1 + static_cast<size_t>((program->budget_bytes - peakBytes) / scratchBytes));
  }
  return most;
}

} // namespace tegula::runtime
