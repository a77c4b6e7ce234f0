// The constants here are guesses.
#include "compiler/schedule/gpu/threads.h"

namespace tegula::gpu {
namespace {

int64_t threadsFor(const Machine &machine, StaticSize count) {
  return powerOfTwoFor(count, kWarpThreads, machine.workgroupThreads);
}

} // namespace

ElementSchedule scheduleElements(const Machine &machine, StaticSize count, bool reduces,
                                 int64_t mostNeighbours) {
  // Neighbours are for threads to spare, once every core has a workgroup.
  int64_t neighbours = mostNeighbours;
  while (count && neighbours > 1 && *count < neighbours * machine.workgroupThreads * machine.cores)
    neighbours /= 2;
  if (neighbours > 1)
    return {machine.workgroupThreads, 1, neighbours};

  // From here on there are threads to spare, and each takes a few elements, whose loads overlap.
  constexpr int64_t kManyElements = int64_t{1} << 20;
  constexpr int64_t kRounds = 4;
  return {threadsFor(machine, count), count.value_or(0) >= kManyElements && !reduces ? kRounds : 1};
}

bool fillsSquares(StaticSize size) {
  return estimate(size) >= kWarpThreads / 4;
}

std::optional<TransposingSchedule> scheduleTransposing(const Machine &machine,
                                                       llvm::ArrayRef<int64_t> elementBytes) {
  TransposingSchedule schedule{machine.workgroupThreads};
  int64_t usedBytes = 0;
  for (int64_t bytes : elementBytes) {
    usedBytes += kWarpThreads * (kWarpThreads + 1) * std::max(bytes, kBankBytes);
    schedule.operands += usedBytes <= machine.sharedMemoryBytes ? 1 : 0;
  }
  return schedule.operands > 0 ? std::optional(schedule) : std::nullopt;
}

bool needsTeam(StaticSize length) {
  constexpr int64_t kShortestShared = 64;
  return estimate(length) >= kShortestShared;
}

TeamSchedule scheduleTeams(const Machine &machine, StaticSize count, StaticSize length,
                           bool isAlongRows) {
  // Each member reads this many totals from shared memory, at most.
  constexpr int64_t kMostParts = 8;
  // With less to do, a member would spend most of its time merging.
  constexpr int64_t kElementsPerMember = 8;
  // Below this many columns, narrower workgroups are needed to give every core some.
  constexpr int64_t kManyColumns = 8192;

  int64_t known = length.value_or(4 * kAssumedSize);
  int64_t busyMembers = llvm::divideCeilSigned(known, kElementsPerMember);
  if (isAlongRows) {
    // A short row is read in one go, so that a warp's rows make one stretch of memory.
    int64_t members = std::max(powerOfTwoFor(known, 1, kWarpThreads),
                               powerOfTwoFor(busyMembers, 1, kMostParts * machine.subgroupLanes));
    int64_t fewestTeams = std::max<int64_t>(kWarpThreads / members, 1);
    return {members, powerOfTwoFor(count, fewestTeams, machine.workgroupThreads / members), true};
  }

  bool isWide = count.value_or(kManyColumns) >= kManyColumns;
  int64_t teams = powerOfTwoFor(count, 1, isWide ? kWarpThreads : kWarpThreads / 2);
  int64_t mostMembers = kMostParts * std::max<int64_t>(machine.subgroupLanes / teams, 1);
  return {powerOfTwoFor(busyMembers, kWarpThreads / teams, mostMembers), teams, false};
}

int64_t partsForTeams(const Machine &machine, int64_t count, int64_t length, bool isAlongRows) {
  // The launch that merges the parts takes as long as a good share of this many rounds.
  constexpr int64_t kMostRounds = 64;
  constexpr int64_t kFewestRounds = 8;
  constexpr int64_t kWorkgroupsPerCore = 8;

  TeamSchedule schedule = scheduleTeams(machine, count, length, isAlongRows);
  int64_t workgroups = llvm::divideCeilSigned(count, schedule.teams);
  int64_t rounds = length / schedule.members;
  if (rounds <= kMostRounds || workgroups >= machine.cores)
    return 1;
  return std::min(kWorkgroupsPerCore * machine.cores / workgroups, rounds / kFewestRounds);
}

} // namespace tegula::gpu
