// The constants here are guesses. That no kernel spills is checked with `ptxas`.
#include "compiler/schedule/gpu/direct_products.h"

namespace tegula::gpu {
namespace {

using llvm::divideCeilSigned;

constexpr int64_t kMostThinRows = 8;
constexpr int64_t kFewestColumns = 8;
/// Of a thread's sums.
constexpr int64_t kMostSumBytes = 128;
/// A core needs some tens of kilobytes under way to keep the memory busy.
constexpr int64_t kLoadsInTurn = 4;
constexpr int64_t kThreadsForEachCore = 512;
/// Loads of 16 bytes that fill a line of the cache, and one of its sectors.
constexpr int64_t kLoadsInLine = 8;
constexpr int64_t kLoadsInSector = 2;

class ThinPlanner {
public:
  ThinPlanner(const Machine &machine, const ThinFacts &facts, int64_t rows)
      : machine_(machine), facts_(facts),
        mostOwnColumns_(std::max<int64_t>(
            llvm::bit_floor<uint64_t>(kMostSumBytes / (rows * facts.sumBytes)), 1)) {
    schedule_.rows = rows;
    schedule_.isGrouped = facts.isGrouped;
  }

  /// Neighbouring threads have neighbouring columns.
  ThinSchedule acrossColumns() {
    auto &[members, teams, isAlongRows] = schedule_.teams;
    isAlongRows = false;
    schedule_.ownColumns = std::min(facts_.columnsInLoad, mostOwnColumns_);
    schedule_.ownSteps = facts_.isGrouped
                             ? kUnitSteps
                             : std::min(kLoadsInTurn * facts_.stepsInLoad, facts_.depthDivisor);

    teams = kLoadsInLine;
    while (teams > 1 && workgroups() < machine_.cores * (teams > kLoadsInSector ? 2 : 1))
      teams /= 2;
    members = std::min(wantedMembers(), machine_.workgroupThreads / teams);
    teams = std::max(teams, kWarpThreads / members);
    // A core holds only so many workgroups, however small they are.
    while (schedule_.threads() < 4 * kWarpThreads && teams < kWarpThreads &&
           workgroups() >= 2 * kTilesPerCore * machine_.cores)
      teams *= 2;
    return fitted();
  }

  /// Neighbouring threads have neighbouring steps, each of several columns.
  ThinSchedule alongDepth() {
    auto &[members, teams, isAlongRows] = schedule_.teams;
    isAlongRows = true;
    schedule_.ownSteps = facts_.stepsInLoad;
    schedule_.ownColumns = std::min(kLoadsInTurn, mostOwnColumns_);
    while (schedule_.ownColumns > 1 && workgroups() < machine_.cores)
      schedule_.ownColumns /= 2;

    members = std::max(wantedMembers(), powerOfTwoFor(turns(), 1, kWarpThreads));
    teams = machine_.workgroupThreads / members;
    while (teams > 1 && schedule_.threads() > kWarpThreads &&
           workgroups() < kTilesPerCore * machine_.cores)
      teams /= 2;
    return fitted();
  }

private:
  int64_t turns() const { return divideCeilSigned(estimate(facts_.depth), schedule_.ownSteps); }

  int64_t countOf(int64_t columns) const {
    return std::max<int64_t>(facts_.batches.value_or(1), 1) *
           divideCeilSigned(estimate(facts_.columns), columns);
  }

  int64_t workgroups() const { return countOf(schedule_.columns()); }

  int64_t wantedMembers() const {
    int64_t filling =
        divideCeilSigned(kThreadsForEachCore * machine_.cores, countOf(schedule_.ownColumns));
    return powerOfTwoFor(std::min(filling, turns()), 1, machine_.workgroupThreads);
  }

  /// Leaves room for a second workgroup's shared memory.
  ThinSchedule fitted() {
    int64_t partBytes =
        schedule_.rows * schedule_.columns() * std::max(facts_.sumBytes, kBankBytes);
    int64_t mostParts = std::max<int64_t>(machine_.sharedMemoryBytes / 2 / partBytes, 1);
    while (schedule_.teams.members > mostParts * schedule_.shufflingMembers(machine_))
      schedule_.teams.members /= 2;
    return schedule_;
  }

  const Machine &machine_;
  const ThinFacts &facts_;
  int64_t mostOwnColumns_;
  ThinSchedule schedule_;
};

} // namespace

int64_t ThinSchedule::shufflingMembers(const Machine &machine) const {
  int64_t distance = teams.isAlongRows ? 1 : teams.teams;
  return std::clamp<int64_t>(machine.subgroupLanes / distance, 1, teams.members);
}

std::optional<ThinSchedule> scheduleThin(const Machine &machine, const ThinFacts &facts) {
  int64_t rows = facts.rows.value_or(0);
  if (rows < 1 || rows > kMostThinRows || estimate(facts.columns) < kFewestColumns ||
      !needsTeam(facts.depth) || (facts.columnsInLoad == 1 && facts.stepsInLoad == 1))
    return std::nullopt;
  ThinPlanner planner(machine, facts, rows);
  ThinSchedule schedule =
      facts.columnsInLoad > 1 || facts.isGrouped ? planner.acrossColumns() : planner.alongDepth();
  schedule.multipliesBytes =
      facts.hasByteFactors && machine.device == Device::Cuda && schedule.ownSteps % 4 == 0;
  return schedule;
}

std::optional<GroupedSchedule> scheduleGrouped(const Machine &machine, const GroupedFacts &facts) {
  auto [batches, rows, columns, instructions] = facts;
  // The same kernel then serves the chunks of a prompt and the tokens of a batch.
  constexpr int64_t kAssumedRows = 64;
  if (!machine.hasTensorCores)
    return std::nullopt;

  // More panels share the activations, and fewer make more workgroups. A warp holds the weights of
  // a unit for each, which takes registers.
  GroupedSchedule schedule{powerOfTwoFor(rows, 16, 32), instructions == 1 ? 4 : 2};
  int64_t blocksDown =
      batches.value_or(1) * divideCeilSigned(rows.value_or(kAssumedRows), schedule.rows);
  while (schedule.panels > 1 &&
         blocksDown * divideCeilSigned(estimate(columns), schedule.panels * kWarpThreads) <
             machine.cores)
    schedule.panels /= 2;
  return schedule;
}

} // namespace tegula::gpu
