// The constants here are guesses.
#include "compiler/schedule/cpu/loops.h"

namespace tegula::cpu {
namespace {

/// A tile takes a few microseconds, which is long beside the cost of claiming it.
constexpr int64_t kTileElements = int64_t{16} * 1024;
/// Tiles that are side by side are this far apart, so that they seldom write to one cache line. The
/// lines that a strided tile of this width cuts across stay in level 1.
constexpr int64_t kFewestColumns = 64;

/// No more lanes than the run can fill. A very short one is faster one by one than under a mask.
int64_t fittingWidth(StaticSize length, int64_t widest) {
  constexpr int64_t kShortestVector = 4;
  return length.value_or(kShortestVector) < kShortestVector ? 1 : powerOfTwoFor(length, 1, widest);
}

int64_t plainWidth(const Run &run) {
  return fittingWidth(run.length.value_or(run.nativeWidth), run.nativeWidth);
}

} // namespace

int64_t interleavedWidth(const Run &run) {
  // In a short run, a longer masked tail would cost more than is gained.
  constexpr int64_t kLongRunVectors = 16;
  bool fits = run.fillsPairs || run.length.value_or(0) > kLongRunVectors * run.nativeWidth;
  return run.nativeWidth > 1 && fits && run.hasChains ? 2 * run.nativeWidth : run.nativeWidth;
}

int64_t interleavedTotals(StaticSize length, int64_t width) {
  constexpr int64_t kCopies = 4;
  return length.value_or(INT64_MAX) >= 2 * kCopies * width ? kCopies : 1;
}

LoopSchedule scheduleMap(const LoopFacts &facts) {
  int64_t width = fittingWidth(facts.run.length, interleavedWidth(facts.run));
  int64_t fewest = std::max(kFewestColumns, width);
  int64_t elements = std::max(kTileElements / estimate(facts.steps), fewest);
  int64_t columns =
      facts.isStrided && facts.rows != 1 ? fewest : llvm::bit_floor<uint64_t>(elements);
  return {width, elements / std::min(estimate(facts.run.length), columns), columns};
}

LoopSchedule scheduleRow(const LoopFacts &facts) {
  int64_t length = estimate(facts.run.length);
  return {powerOfTwoFor(length, 1, interleavedWidth(facts.run)),
          std::max<int64_t>(kTileElements / 2 / length, 1)};
}

LoopSchedule scheduleScan(const LoopFacts &facts) {
  int64_t width = plainWidth(facts.run);
  int64_t columns = std::max(kFewestColumns, width);
  int64_t rowElements = std::min(estimate(facts.run.length), columns) * estimate(facts.steps);
  return {width, std::max<int64_t>(kTileElements / 2 / rowElements, 1), columns};
}

LoopSchedule scheduleSort(const LoopFacts &facts) {
  return {plainWidth(facts.run),
          std::max<int64_t>(kTileElements / 32 / estimate(facts.run.length), 1)};
}

LoopSchedule scheduleScatter(const LoopFacts &facts) {
  int64_t width = plainWidth(facts.run);
  int64_t elements = std::max<int64_t>(kTileElements / estimate(facts.steps), 1);
  return {
      width, std::max<int64_t>(elements / estimate(facts.run.length), 1),
      std::max<int64_t>(llvm::bit_floor<uint64_t>(elements), std::max(2 * kFewestColumns, width))};
}

std::optional<TransposingSchedule> scheduleTransposing(const Machine &machine,
                                                       const LoopFacts &facts, int64_t operands) {
  // A turned block stays in level 1. Each takes scratch, and the code to turn a square.
  constexpr int64_t kBlockSide = 64;
  constexpr int64_t kMostOperands = 4;
  int64_t width = facts.run.nativeWidth;
  int64_t shorter = std::min(facts.rows.value_or(width), facts.run.length.value_or(width));
  if (machine.isInterpreted || width == 1 || 2 * shorter <= width || operands == 0 ||
      operands > kMostOperands)
    return std::nullopt;
  return TransposingSchedule{{width, kBlockSide, kBlockSide}};
}

} // namespace tegula::cpu
