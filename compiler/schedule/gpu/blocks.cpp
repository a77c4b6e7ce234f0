// The constants here are guesses. That these blocks do not spill is checked with `ptxas`.
#include "compiler/schedule/gpu/blocks.h"

namespace tegula::gpu {
namespace {

constexpr int64_t kSmallestSide = 32;
constexpr int64_t kUsualSide = 64;

} // namespace

BlockSchedule blockWithin(const Machine &machine, const BlockFacts &facts, int64_t mostRows,
                          int64_t mostColumns) {
  int64_t rows = powerOfTwoFor(facts.rows, kSmallestSide, mostRows);
  int64_t columns = powerOfTwoFor(facts.columns, kSmallestSide, mostColumns);
  if (!machine.hasTensorCores || facts.multiplier == Multiplier::Scalar ||
      (facts.multiplier == Multiplier::Tf32 && !machine.precision.allowsTf32))
    return {rows, columns, Multiplier::Scalar, !machine.driverUnrolls};

  // Each of the four warps across a block loads its columns 16 at a time.
  return {rows, std::max(columns, kUsualSide), facts.multiplier, true};
}

AttentionSchedule scheduleAttention(const Machine &machine, const BlockFacts &scoring,
                                    const BlockFacts &mixing) {
  // The threads of a query are then within a subgroup on every device.
  constexpr int64_t kQueries = 32;
  // What one query has of a block of scores, and of the result. Wider values take several tiles.
  constexpr int64_t kQueryBytes = 256;
  int64_t columns = kQueryBytes / std::max(scoring.sumBytes, kBankBytes);
  return {blockWithin(machine, scoring, kQueries, columns),
          blockWithin(machine, mixing, kQueries, columns),
          {kBlockThreads / kQueries, kQueries}};
}

} // namespace tegula::gpu
