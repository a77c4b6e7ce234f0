// The constants here are guesses. That these blocks do not spill is checked with `ptxas`.
#include "compiler/schedule/gpu/warpgroups.h"

#include "compiler/schedule/tuning.h"

#include <llvm/ADT/bit.h>
#include <llvm/Support/FormatVariadic.h>

#include <array>
#include <cmath>

namespace tegula::gpu {
namespace {

struct Shape {
  int64_t rows;
  int64_t columns;
};

/// The largest first. That one's sums take half of a thread's registers.
constexpr auto kShapes =
    std::to_array<Shape>({{128, 256}, {128, 128}, {64, 128}, {128, 64}, {64, 64}});

/// Whether sums are banked (kernel/sum_loop.h), which takes twice the registers.
bool isLong(StaticSize depth) {
  return !depth || *depth > 2 * kProductBlockTerms * kWarpgroupDepth;
}

/// The time of the core with the most blocks.
int64_t costOf(const Machine &machine, const BlockFacts &facts, Shape shape) {
  // Fetching one line of a slice delays a block as much as this many of its sums do.
  constexpr int64_t kSumsForLine = 64;
  // A dynamic size is taken to be large, since a small product is soon done in any blocks.
  constexpr int64_t kAssumedSide = 2048;
  int64_t blocks = facts.batches.value_or(kTilesPerCore) *
                   llvm::divideCeilSigned(facts.rows.value_or(kAssumedSide), shape.rows) *
                   llvm::divideCeilSigned(facts.columns.value_or(kAssumedSide), shape.columns);
  return llvm::divideCeilSigned(blocks, machine.cores) *
         (shape.rows * shape.columns + kSumsForLine * (shape.rows + shape.columns));
}

WarpgroupSchedule scheduleOf(const Machine &machine, Shape shape) {
  constexpr uint64_t kMostStages = 8;
  constexpr int64_t kGateBytes = 1024;
  WarpgroupSchedule schedule{shape.rows, shape.columns};
  // With a power of two, finding a slice's stage takes no division.
  uint64_t room = machine.sharedMemoryBytes - schedule.dealtBytes() - kGateBytes;
  schedule.stages =
      static_cast<int64_t>(llvm::bit_floor(std::min(room / schedule.stageBytes(), kMostStages)));

  // The blocks that run at one time then form a square, which reads the least through the L2 cache.
  auto side = static_cast<uint64_t>(std::sqrt(machine.cores * shape.columns / shape.rows));
  schedule.band = static_cast<int64_t>(llvm::bit_ceil(side / 2 + 1));

  // Three warpgroups start with this many registers a thread, and may deal those out anew.
  constexpr int64_t kRegistersAtStart = 168;
  if (schedule.consumers() > 1) {
    schedule.consumerRegisters = shape.columns == kShapes.front().columns ? 224 : 208;
    schedule.producerRegisters = 3 * kRegistersAtStart - 2 * schedule.consumerRegisters;
  }
  return schedule;
}

/// Few warps run an epilogue, so each must have several sums under way to keep its core busy.
void chooseRuns(const BlockFacts &facts, const EpilogueFacts &epilogue,
                WarpgroupSchedule &schedule) {
  // Of a thread's registers, beside those of the largest block's sums and of addresses.
  constexpr int64_t kSpareBytes = 256;
  // Longer code takes too many registers for what it computes on the way.
  constexpr int64_t kMostOps = 1024;
  constexpr int64_t kCostlyOpLength = 32;
  constexpr int64_t kFewestSums = 4;
  // All that a thread has of the columns that are dealt out at a time.
  constexpr int64_t kMostSums = kWarpRows * kDealtColumns / kWarpThreads;
  constexpr int64_t kMostRuns = 8;

  schedule.neighbours = facts.neighbours;
  if (epilogue.work.branches)
    return;
  int64_t ops = std::max<int64_t>(epilogue.work.ops + kCostlyOpLength * epilogue.work.costlyOps, 1);
  int64_t sums = std::min(std::clamp(kMostOps / ops, kFewestSums, kMostSums),
                          kSpareBytes / (epilogue.bytes + facts.sumBytes));
  uint64_t runs = std::clamp<int64_t>(sums / schedule.neighbours, 1, kMostRuns);
  schedule.runs = static_cast<int64_t>(llvm::bit_floor(runs));
}

} // namespace

WarpgroupSchedule scheduleWarpgroups(const Machine &machine, const BlockFacts &facts,
                                     const EpilogueFacts &epilogue, llvm::StringRef kernel) {
  std::vector<WarpgroupSchedule> candidates;
  for (Shape shape : std::span(kShapes).subspan(isLong(facts.depth) ? 1 : 0))
    chooseRuns(facts, epilogue, candidates.emplace_back(scheduleOf(machine, shape)));
  std::ranges::sort(candidates, {}, [&](const WarpgroupSchedule &schedule) {
    return std::tuple(costOf(machine, facts, {schedule.rows, schedule.columns}), -schedule.columns,
                      -schedule.rows);
  });
  if (!machine.tuning)
    return candidates.front();

  std::string key =
      llvm::formatv("warpgroups batch={0} rows={1} columns={2} depth={3} epilogue={4}x{5}",
                    spell(facts.batches), spell(facts.rows), spell(facts.columns),
                    spell(facts.depth), candidates.front().runs, candidates.front().neighbours);
  return machine.tuning->choose(kernel, key, candidates);
}

std::optional<SoftmaxSchedule> scheduleWarpgroupWalk(const Machine &machine,
                                                     const SoftmaxFacts &facts) {
  constexpr int64_t kWidestHead = 256;
  // Of sums and scores. The others are for addresses, and the program's work on each score.
  constexpr int64_t kRegistersForTotals = 128;
  // With one more for each load and math function of a score, in long blocks and in short ones.
  constexpr int64_t kRegistersWithWork = 160;
  constexpr int64_t kMostRegistersWithWork = 192;
  // For the totals of rows, and the search for hidden keys.
  constexpr int64_t kOtherSharedBytes = 8192;

  int64_t queries = estimate(facts.scoring.rows);
  int64_t depth = inRuns(estimate(facts.scoring.depth));
  int64_t columns = inRuns(estimate(facts.mixing.columns));
  // Fewer queries would leave most of an instruction's rows empty.
  if (!facts.isMappable || 2 * queries <= kWarpgroupRows ||
      std::max(depth, columns) > kWidestHead || facts.scoring.multiplier != Multiplier::Half ||
      facts.mixing.multiplier != Multiplier::Half)
    return std::nullopt;

  // Two warpgroups share each block of keys, if that leaves a tile for most cores.
  int64_t tallTiles = facts.scoring.batches.value_or(machine.cores) * facts.keyParts *
                      llvm::divideCeilSigned(queries, 2 * kWarpgroupRows);
  int64_t warpgroups = queries > kWarpgroupRows && 2 * tallTiles > machine.cores ? 2 : 1;
  SoftmaxSchedule schedule{Walk::Fragments, warpgroups * kWarpgroupThreads,
                           warpgroups * kWarpgroupRows,
                           powerOfTwoFor(facts.scoring.columns, kRunFactors, kMostWarpgroupKeys)};
  schedule.multiplier = Multiplier::Half;
  schedule.stages = 2;
  schedule.usesWarpgroups = true;

  int64_t factors = schedule.queries * depth + schedule.stages * schedule.keys * (depth + columns);
  int64_t work = facts.logitLoads + (facts.callsMath ? 1 : 0);
  auto registers = [&] { return (columns + (1 + work) * schedule.keys) / 2; };
  if (registers() > (work == 0 ? kRegistersForTotals : kRegistersWithWork) ||
      factors * kFactorBytes + kOtherSharedBytes > machine.sharedMemoryBytes)
    schedule.keys = kRunFactors;
  // The blocks of `mma` can be shorter still.
  if (registers() > kMostRegistersWithWork)
    return std::nullopt;
  return schedule;
}

} // namespace tegula::gpu
