// The constants here are guesses. That these kernels do not spill is checked with `ptxas`.
#include "compiler/schedule/gpu/attention.h"

#include "compiler/schedule/gpu/neighbours.h"
#include "compiler/schedule/gpu/warpgroups.h"

#include <numeric>

namespace tegula::gpu {
namespace {

/// They are within a subgroup on every device.
constexpr int64_t kQueryMembers = 8;
/// Of a block on tensor cores.
constexpr int64_t kMostKeys = 64;
constexpr int64_t kTeamThreads = 128;
/// A thread of the merging kernel looks at one part.
constexpr int64_t kMostParts = 64;
static_assert(kMostParts <= kTeamThreads / 2);

int64_t ceilDiv(int64_t dividend, int64_t divisor) {
  return llvm::divideCeilSigned(dividend, divisor);
}

int64_t shortestPart(StaticSize queries) {
  // What a part hands on is then small beside its keys and values.
  return 8 * std::max(estimate(queries), kFewQueries);
}

/// The keys of a block, and the columns of a block of the second product.
int64_t blockColumns(const BlockFacts &scoring) {
  return kPieceColumns * kBankBytes / std::max(scoring.sumBytes, kBankBytes);
}

bool usesFragments(const Machine &machine, const SoftmaxFacts &facts) {
  Multiplier multiplier = facts.scoring.multiplier;
  if (!machine.hasTensorCores || multiplier != facts.mixing.multiplier)
    return false;
  // Few queries wait for the memory, which only whole copies keep busy.
  if (estimate(facts.scoring.rows) <= kFewQueries)
    return multiplier == Multiplier::Half && facts.isStored;
  return multiplier == Multiplier::Half ||
         (multiplier == Multiplier::Tf32 && machine.precision.allowsTf32);
}

/// Whether there is more to do for a score than to scale it and compare two indices.
bool isHeavy(const SoftmaxFacts &facts) {
  bool hasEdge = facts.scoring.columns.value_or(1) % kMostKeys != 0;
  return facts.logitLoads > 0 || facts.callsMath || hasEdge ||
         (facts.mask && (facts.mask->isAdded || facts.mask->comparisons > 1));
}

SoftmaxSchedule scheduleFragments(const Machine &machine, const SoftmaxFacts &facts) {
  constexpr int64_t kMostWarps = 4;
  // The others are for addresses, factors on their way, and the program's work on each score.
  constexpr int64_t kRegistersForTotals = 160;
  constexpr int64_t kRegistersBesideHeavyWork = 120;
  constexpr int64_t kMostTallRegisters = 128;
  constexpr int64_t kMostRegistersBesideAddresses = 128;
  constexpr int64_t kFewQueriesBlockBytes = 8192;

  int64_t factorBytes = facts.scoring.multiplier == Multiplier::Half ? 2 : 4;
  int64_t depth = ceilDiv(estimate(facts.scoring.depth), 16) * 16;
  int64_t columns = ceilDiv(estimate(facts.mixing.columns), 16) * 16;
  int64_t queries = estimate(facts.scoring.rows);
  int64_t warps = powerOfTwoFor(ceilDiv(queries, kFewQueries), 1, kMostWarps);

  int64_t mostRegisters = isHeavy(facts) ? kRegistersBesideHeavyWork : kRegistersForTotals;
  // That leaves room for one load for each score. All are on their way at once, also beside a math
  // function, and among a dynamic number of keys each has an address of its own.
  int64_t scoreRegisters = 1;
  if (facts.logitLoads > 0)
    scoreRegisters = facts.logitLoads + (facts.callsMath ? 1 : 0) + (facts.scoring.columns ? 0 : 1);

  // With two fragments of rows, a warp reads shared memory half as often for each multiplication.
  int64_t tallQueries = 2 * kFewQueries * kMostWarps;
  bool isTall = queries >= tallQueries &&
                std::max(depth, columns) + scoreRegisters * kMostKeys / 2 <= mostRegisters &&
                factorBytes == 2 &&
                facts.scoring.batches.value_or(0) * (queries / tallQueries) >= machine.cores;
  int64_t fragments = isTall ? 2 : 1;

  SoftmaxSchedule schedule{Walk::Fragments, warps * kWarpThreads, warps * fragments * kFewQueries,
                           powerOfTwoFor(facts.scoring.columns, 16, kMostKeys)};
  schedule.multiplier = facts.scoring.multiplier;
  schedule.stages = warps == 1 ? 2 : 1;
  auto registers = [&] { return fragments * (columns + scoreRegisters * schedule.keys) / 2; };
  auto isTooLarge = [&] {
    int64_t blockBytes = schedule.keys * (depth + columns) * factorBytes;
    int64_t sharedBytes = schedule.queries * depth * factorBytes + schedule.stages * blockBytes;
    return registers() > mostRegisters ||
           (isTall && schedule.keys == kMostKeys && registers() > kMostTallRegisters) ||
           3 * sharedBytes > 2 * machine.sharedMemoryBytes ||
           (warps == 1 && blockBytes > 2 * kFewQueriesBlockBytes);
  };
  while (schedule.keys > 16 && isTooLarge())
    schedule.keys /= 2;
  schedule.keepsQueries = registers() + fragments * depth * factorBytes / 8 < mostRegisters;
  schedule.recomputesAddresses = registers() > kMostRegistersBesideAddresses;
  return schedule;
}

SoftmaxSchedule scheduleTeamWalk(const Machine &machine, const SoftmaxFacts &facts,
                                 int64_t queries) {
  // Each member weighs every key of its team, so it had better have a few features of it.
  constexpr int64_t kUsualFeatures = 8;
  // For each of the queries, the mixtures, the keys and the values.
  constexpr int64_t kRegisters = 32;
  constexpr int64_t kMostQueries = 4;

  int64_t depth = estimate(facts.scoring.depth);
  int64_t columns = estimate(facts.mixing.columns);
  int64_t widest = std::max(depth, columns);
  SoftmaxSchedule schedule{Walk::Teams, kTeamThreads};
  schedule.neighbours =
      std::gcd(std::gcd(depth, columns), std::min(kAccessBytes / facts.keyBytes, kUsualFeatures));
  schedule.members = powerOfTwoFor(ceilDiv(widest, kUsualFeatures), 1, machine.subgroupLanes);

  int64_t features = ceilDiv(widest, schedule.members * schedule.neighbours) * schedule.neighbours;
  int64_t atOnce = std::clamp<int64_t>(
      kRegisters / (features * ceilDiv(facts.scoring.sumBytes, kBankBytes)), 1, kMostQueries);
  schedule.queries = ceilDiv(queries, ceilDiv(queries, atOnce));
  // In the end, all threads leave their totals in shared memory.
  if (2 * kTeamThreads * schedule.queries * features * facts.scoring.sumBytes >
      machine.sharedMemoryBytes)
    schedule.threads /= 2;
  schedule.keys = schedule.threads / schedule.members * atOnce;
  return schedule;
}

SoftmaxSchedule scheduleBlocks(const Machine &machine, const SoftmaxFacts &facts) {
  constexpr int64_t kQueries = kBlockThreads / kQueryMembers;
  constexpr int64_t kWidestTallHead = 128;
  constexpr int64_t kSharedBytesOfTallTile = int64_t{48} * 1024;

  // A taller tile reads shared memory less often for each multiplication.
  int64_t tallTiles =
      facts.scoring.batches.value_or(0) * (estimate(facts.scoring.rows) / (2 * kQueries));
  bool isTall = tallTiles >= machine.cores && facts.scoring.sumBytes <= kBankBytes &&
                estimate(facts.mixing.columns) <= kWidestTallHead &&
                machine.sharedMemoryBytes >= kSharedBytesOfTallTile;
  SoftmaxSchedule schedule{Walk::Blocks, kBlockThreads, isTall ? 2 * kQueries : kQueries};
  auto blockFor = [&](BlockFacts product) {
    product.rows = schedule.queries;
    BlockSchedule block = blockWithin(machine, product, schedule.queries, blockColumns(product));
    if (block.multiplier == Multiplier::Scalar)
      block.neighbours = std::min(kAccessBytes / product.sumBytes, block.columns / kThreadsAcross);
    return block;
  };
  schedule.scoring = blockFor(facts.scoring);
  schedule.mixing = blockFor(facts.mixing);
  schedule.keys = schedule.scoring.columns;
  schedule.members = kQueryMembers;
  return schedule;
}

} // namespace

PassSchedule schedulePasses(const Machine &machine, const BlockFacts &scoring,
                            const BlockFacts &mixing) {
  // Wider values take several tiles.
  constexpr int64_t kQueries = kBlockThreads / kQueryMembers;
  return {blockWithin(machine, scoring, kQueries, blockColumns(scoring)),
          blockWithin(machine, mixing, kQueries, blockColumns(scoring)),
          {kQueryMembers, kQueries}};
}

void SoftmaxSchedule::describe(Fields &fields) {
  fields.heading("softmax");
  fields.choice("walk", walk, {"blocks", "fragments", "teams"});
  fields.number("threads", threads);
  fields.number("queries", queries);
  fields.number("keys", keys);
  fields.flag("skips_by_bounds", skipsByBounds);
  fields.flag("skips_by_values", skipsByValues);
  fields.numbers("key_parts", {&keyParts, &partBlocks});
  if (walk == Walk::Fragments) {
    describeMultiplier(fields, multiplier);
    fields.number("stages", stages);
    fields.flag("keeps_queries", keepsQueries);
    fields.flag("recomputes_addresses", recomputesAddresses);
    fields.flag("warpgroups", usesWarpgroups);
    return;
  }

  fields.number("members", members);
  if (walk == Walk::Teams)
    return fields.number("neighbours", neighbours);
  scoring.describe(fields, "scoring");
  mixing.describe(fields, "mixing");
}

SoftmaxSchedule scheduleSoftmax(const Machine &machine, const SoftmaxFacts &facts) {
  int64_t queries = estimate(facts.scoring.rows);
  SoftmaxSchedule schedule = usesFragments(machine, facts) ? scheduleFragments(machine, facts)
                             : queries <= kFewQueries ? scheduleTeamWalk(machine, facts, queries)
                                                      : scheduleBlocks(machine, facts);
  schedule = scheduleWarpgroupWalk(machine, facts).value_or(schedule);
  if (facts.keyParts > 1) {
    schedule.keyParts = facts.keyParts;
    schedule.partBlocks = ceilDiv(shortestPart(queries), schedule.keys);
  }

  // Under an added mask both the keys and the values that are skipped have to be checked, and with
  // few queries reading those is all the work.
  bool skips = facts.mask && facts.scoring.columns.value_or(INT64_MAX) > 2 * schedule.keys &&
               !(facts.mask->isAdded && queries <= kFewQueries);
  schedule.skipsByBounds = skips && facts.mask->hasBounds;
  schedule.skipsByValues = skips && (facts.mask->hasValues || !facts.mask->hasBounds);
  return schedule;
}

SoftmaxSchedule scheduleMerging(const Machine &machine, const SoftmaxFacts &facts) {
  SoftmaxSchedule schedule = scheduleTeamWalk(machine, facts, 1);
  schedule.keyParts = facts.keyParts;
  return schedule;
}

int64_t partsOfKeys(const Machine &machine, int64_t batches, StaticSize queries, StaticSize keys) {
  constexpr int64_t kTileQueries = 64;
  // The tiles of few queries are small, and have only their number to hide the memory's delay.
  constexpr int64_t kSmallTilesPerCore = 8;
  bool areFew = estimate(queries) <= kFewQueries;
  // Where the keys may be short, many queries are better off without a second launch.
  if (batches == 0 || queries.value_or(0) == 0 || (!areFew && !keys))
    return 1;

  int64_t tiles = batches * ceilDiv(*queries, kTileQueries);
  int64_t wanted = machine.cores * (areFew ? kSmallTilesPerCore : 1);
  return std::clamp<int64_t>(
      std::min(wanted / tiles, keys.value_or(INT64_MAX) / shortestPart(queries)), 1, kMostParts);
}

} // namespace tegula::gpu
