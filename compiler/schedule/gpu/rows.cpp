// The constants here are guesses.
#include "compiler/schedule/gpu/rows.h"

namespace tegula::gpu {

RowSchedule scheduleRows(const Machine &machine, StaticSize count, StaticSize length,
                         bool isAlongRows, int64_t mostNeighbours) {
  // With this many rows for each core, smaller teams keep it busy, and spend less time merging.
  constexpr int64_t kManyRows = 16;
  constexpr int64_t kRoundsOfManyRows = 4;

  TeamSchedule whole = scheduleTeams(machine, count, length, isAlongRows);
  if (mostNeighbours == 1 || !length)
    return {whole, mostNeighbours};

  int64_t runs = *length / mostNeighbours;
  int64_t rounds = count.value_or(1) >= kManyRows * machine.cores ? kRoundsOfManyRows : 1;
  int64_t members = std::max(powerOfTwoFor(runs, 1, kWarpThreads),
                             powerOfTwoFor(llvm::divideCeilSigned(runs, rounds), 1, whole.members));
  int64_t fewestTeams = std::max<int64_t>(kWarpThreads / members, 1);
  return {{members, powerOfTwoFor(count, fewestTeams, machine.workgroupThreads / members), true},
          mostNeighbours};
}

} // namespace tegula::gpu
