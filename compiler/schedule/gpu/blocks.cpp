// The constants here are guesses. That these blocks do not spill is checked with `ptxas`.
#include "compiler/schedule/gpu/blocks.h"

namespace tegula::gpu {
namespace {

constexpr int64_t kSmallestSide = 32;
constexpr int64_t kUsualSide = 64;
constexpr int64_t kLargeSide = 128;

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

} // namespace

std::optional<BlockSchedule> scheduleContraction(const Machine &machine, const BlockFacts &facts) {
  // A thinner block is mostly padding, and the time goes into reading the other matrix once.
  constexpr int64_t kThinnestSide = 5;
  if (std::min(estimate(facts.rows), estimate(facts.columns)) < kThinnestSide)
    return std::nullopt;

  // Large blocks read least, but there must be one for every core, and their sums must leave most
  // of a thread's registers free.
  int64_t blocks = facts.batches.value_or(0) *
                   llvm::divideCeilSigned(facts.rows.value_or(0), kLargeSide) *
                   llvm::divideCeilSigned(facts.columns.value_or(0), kLargeSide);
  int64_t sumRegisters =
      kLargeSide * kLargeSide / kBlockThreads * llvm::divideCeilSigned(facts.sumBytes, 4);
  bool isLarge = blocks >= machine.cores && 2 * sumRegisters <= machine.threadRegisters;
  int64_t side = isLarge ? kLargeSide : kUsualSide;
  return blockWithin(machine, facts, side, side);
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
