// The constants here are guesses. That these blocks do not spill is checked with `ptxas`.
#include "compiler/schedule/gpu/blocks.h"

#include "compiler/schedule/gpu/neighbours.h"
#include "format/cooperative_matrices.h"

namespace tegula::gpu {
namespace {

constexpr int64_t kSmallestSide = 32;
constexpr int64_t kUsualSide = 64;
/// A band of such sums takes half of the shared memory that every device has.
constexpr int64_t kWidestCooperative = 128;

} // namespace

BlockSchedule blockWithin(const Machine &machine, const BlockFacts &facts, int64_t mostRows,
                          int64_t mostColumns) {
  int64_t rows = powerOfTwoFor(facts.rows, kSmallestSide, mostRows);
  int64_t columns = powerOfTwoFor(facts.columns, kSmallestSide, mostColumns);
  if (machine.cooperativeMatrix.depth > 0 && facts.multiplier == Multiplier::Half &&
      facts.areFactorsF16)
    return {rows, std::clamp<int64_t>(columns, format::kMatrixBlockColumns, kWidestCooperative),
            Multiplier::Cooperative, /*isUnrolled=*/false, kAccessBytes / facts.sumBytes};
  if (!machine.hasTensorCores || facts.multiplier == Multiplier::Scalar ||
      (facts.multiplier == Multiplier::Tf32 && !machine.precision.allowsTf32))
    return {rows, columns, Multiplier::Scalar, !machine.driverUnrolls};

  // Each of the four warps across a block loads its columns 16 at a time.
  return {rows, std::max(columns, kUsualSide), facts.multiplier, true};
}

} // namespace tegula::gpu
