// The constants here are guesses.
#include "compiler/schedule/gpu/lines.h"

#include "compiler/ir/dialect/shapes.h"

namespace tegula::gpu {
namespace {

/// More would leave a core too few workgroups to hide their barriers.
int64_t sharedBytesFor(const Machine &machine) {
  return std::min(machine.sharedMemoryBytes, int64_t{32} * 1024);
}

} // namespace

int64_t entryBytesOf(const Machine &machine, mlir::TypeRange elements) {
  int64_t bytes = 0;
  for (mlir::Type element : elements)
    bytes += std::max(elementSizeBytes(element), machine.leastSharedBytes);
  return bytes;
}

SortSchedule scheduleSort(const Machine &machine, const LineFacts &facts, StaticSize longest) {
  int64_t room = machine.sharedMemoryBytes / facts.entryBytes;
  if (!longest || *longest > room)
    return {machine.workgroupThreads, 1, true};

  int64_t pairs = powerOfTwoFor(longest, 2, 2 * machine.workgroupThreads) / 2;
  int64_t mostLines = std::min(machine.workgroupThreads / pairs, room / estimate(longest));
  int64_t lines = facts.length ? std::min(facts.lines.value_or(mostLines), mostLines) : 1;
  lines = std::max<int64_t>(lines, 1);
  return {powerOfTwoFor(lines * pairs, kWarpThreads, machine.workgroupThreads), lines};
}

std::optional<int64_t> partOfSort(const Machine &machine, const LineFacts &facts) {
  // Twice as much takes a workgroup about as long as a part and a merge.
  constexpr int64_t kLongestPart = 1024;

  int64_t room = std::max<int64_t>(sharedBytesFor(machine) / facts.entryBytes, kWarpThreads);
  bool areCoresBusy = facts.lines.value_or(1) >= machine.cores;
  if (facts.length && *facts.length <= (areCoresBusy ? room : std::min(room, 2 * kLongestPart)))
    return std::nullopt;
  return std::min<int64_t>(kLongestPart, static_cast<int64_t>(llvm::bit_floor<uint64_t>(room)));
}

std::optional<ScanSchedule> scheduleScan(const Machine &machine, const LineFacts &facts) {
  constexpr int64_t kShortestShared = 32;
  constexpr int64_t kMostItems = 7;
  // With this many for each core, a thread for each line keeps it busy.
  constexpr int64_t kManyLines = 1024;
  // Beside its items, a member has two places for its total.
  constexpr int64_t kTotals = 2;

  bool areCoresBusy = facts.neighbours.value_or(1) >= kWarpThreads &&
                      facts.lines.value_or(1) >= kManyLines * machine.cores;
  int64_t room = sharedBytesFor(machine) / facts.entryBytes;
  auto threads = static_cast<int64_t>(
      llvm::bit_floor<uint64_t>(std::min(machine.workgroupThreads, room / (1 + kTotals))));
  if (estimate(facts.length) < kShortestShared || areCoresBusy || threads < kWarpThreads)
    return std::nullopt;

  int64_t items = (std::min(kMostItems, room / threads - kTotals) - 1) | 1;
  int64_t length = facts.length.value_or(threads * items);
  int64_t busyMembers = llvm::divideCeilSigned(length, items);
  TeamSchedule shape;
  shape.isAlongRows = facts.neighbours == 1;
  int64_t sideBySide = powerOfTwoFor(facts.neighbours, 1, kWarpThreads);
  shape.members = powerOfTwoFor(busyMembers, 1, threads / sideBySide);
  int64_t fewestTeams = std::max(kWarpThreads / shape.members, sideBySide);
  shape.teams = powerOfTwoFor(facts.lines, fewestTeams, threads / shape.members);
  return ScanSchedule{std::min(items, llvm::divideCeilSigned(length, shape.members) | 1), shape};
}

std::optional<int64_t> partOfScan(const Machine &machine, const LineFacts &facts) {
  // The two launches that put parts together take as long as this many stretches.
  constexpr int64_t kMostStretches = 4;
  constexpr int64_t kWorkgroupsPerCore = 2;

  std::optional<ScanSchedule> schedule = scheduleScan(machine, facts);
  if (!schedule)
    return std::nullopt;
  int64_t workgroups = llvm::divideCeilSigned(facts.lines.value_or(1), schedule->teams.teams);
  int64_t stretch = schedule->teams.members * schedule->items;
  if (workgroups >= kWorkgroupsPerCore * machine.cores || stretch < kMostStretches)
    return std::nullopt;
  if (!facts.length)
    return kMostStretches * stretch;
  return *facts.length > kMostStretches * stretch ? std::optional(stretch) : std::nullopt;
}

int64_t levelsOfBlocks(StaticSize updates) {
  constexpr int64_t kAssumedUpdates = int64_t{1} << 20;
  int64_t levels = 0;
  for (int64_t left = updates.value_or(kAssumedUpdates); left > 2 * kUpdatesInBlock; ++levels)
    left /= kUpdatesInBlock;
  return levels;
}

} // namespace tegula::gpu
