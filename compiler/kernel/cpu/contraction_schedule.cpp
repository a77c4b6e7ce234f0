#include "compiler/kernel/cpu/contraction_schedule.h"

#include "compiler/kernel/sum_loop.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cmath>

namespace tegula::cpu {
namespace {

/// Stands in for a dynamic size.
constexpr int64_t kAssumedSize = 512;
constexpr int64_t kDepthUnroll = 4;
/// Fewer tiles than this leave cores idle at the end of a launch.
constexpr int64_t kWantedTiles = 16;
constexpr int64_t kFewestRowBlocks = 4;
/// A tile of fewer multiply-adds is not worth handing to another core. A guess.
constexpr int64_t kLeastTileWork = int64_t{64} * 1024;

/// Enough multiply-adds for each weight to hide its fetch from memory several times over.
constexpr int64_t kMostBlockRows = 256;
/// Bounds the scratch for the left matrix, where the cache sets no limit to the depth.
constexpr int64_t kLongestStream = 4096;

/// In level 1, addresses that are a multiple of this apart compete for one set, of 8 lines or more.
constexpr int64_t kCacheWayBytes = 4096;
/// Leaves a line of the set to the strip.
constexpr int64_t kMostRowsInOneSet = 7;

int64_t ceilDivide(int64_t dividend, int64_t divisor) {
  return llvm::divideCeilSigned(dividend, divisor);
}

int64_t sizeOrGuess(std::optional<int64_t> size) {
  return std::max<int64_t>(size.value_or(kAssumedSize), 1);
}

/// The multiple of `step` that cuts `size` most evenly into blocks of about `limit` or less.
int64_t evenBlock(std::optional<int64_t> size, int64_t limit, int64_t step) {
  limit = std::max(limit, step);
  if (!size)
    return limit / step * step;
  int64_t blocks = ceilDivide(sizeOrGuess(size), limit);
  return ceilDivide(ceilDivide(sizeOrGuess(size), blocks), step) * step;
}

int64_t chooseUnroll(std::optional<int64_t> runLength, RegisterTile registers) {
  if (!runLength || *runLength == 0 || registers.vectors > 4)
    return 1;
  if (*runLength < kDepthUnroll)
    return *runLength;
  return *runLength % kDepthUnroll == 0 ? kDepthUnroll : 1;
}

/// Too many rows in one set evict each other's lines before the tile has used them up. A tile that
/// multiplies by lanes loads several steps at once, and depends less on that.
RegisterTile shortenIfCrowded(const Machine &machine, const ContractionShape &shape,
                              RegisterTile registers) {
  int64_t stride = shape.rowStrideBytes.value_or(0);
  if (stride != 0 && stride % kCacheWayBytes == 0 && !machine.multipliesByLane)
    registers.rows = std::min(registers.rows, evenBlock(shape.rows, kMostRowsInOneSet, 1));
  return registers;
}

/// A small product is cut both ways to have enough tiles. They are taller than wide, because
/// weights come from further away than the left matrix does.
int64_t rowLimit(const ContractionShape &shape, RegisterTile registers) {
  double area = static_cast<double>(shape.batch.value_or(1)) *
                static_cast<double>(sizeOrGuess(shape.rows)) *
                static_cast<double>(sizeOrGuess(shape.columns)) / kWantedTiles;
  return static_cast<int64_t>(
      std::clamp<double>(2.5 * std::sqrt(area), 3.0 * registers.rows, kMostBlockRows));
}

/// Where the weights are small beside the rows, every core can have them all and keep its own rows,
/// which the kernels before and after also leave to it. Gives the rows of a block then.
std::optional<int64_t> rowsIfLight(const Machine &machine, const ContractionShape &shape) {
  if (!shape.isPacked || !shape.batch || !shape.rows || !shape.columns || !shape.runs ||
      !shape.runLength)
    return std::nullopt;
  auto columns = static_cast<double>(*shape.columns);
  auto depth = static_cast<double>(*shape.runs * *shape.runLength);
  double weightBytes = depth * columns * static_cast<double>(*shape.batch * shape.sumBytes);
  int64_t blocks =
      *shape.rows / (2 * chooseRegisterTile(machine, shape.sumBytes, {}, shape.columns).rows);
  if (blocks < kFewestRowBlocks ||
      2 * weightBytes > static_cast<double>(machine.level2CacheBytes) ||
      depth * columns > static_cast<double>(*shape.rows) * (depth + columns))
    return std::nullopt;

  blocks = std::min<int64_t>(llvm::bit_floor<uint64_t>(blocks), kWantedTiles);
  return ceilDivide(*shape.rows, blocks * ceilDivide(*shape.rows, blocks * kMostBlockRows));
}

} // namespace

ContractionSchedule scheduleContraction(const Machine &machine, const ContractionShape &shape) {
  ContractionSchedule schedule;
  std::optional<int64_t> lightRows = rowsIfLight(machine, shape);
  schedule.isByRows = lightRows.has_value();
  RegisterTile registers = chooseRegisterTile(machine, shape.sumBytes,
                                              lightRows ? lightRows : shape.rows, shape.columns);
  registers = shortenIfCrowded(machine, shape, registers);
  schedule.registers = registers;
  bool isOneTileHigh = shape.rows && *shape.rows <= registers.rows;
  schedule.stepUnroll = chooseUnroll(shape.runLength, registers);

  // The block of rows takes 3/8 of level 2, and this strip and the next an eighth each. With one
  // tile of rows a strip is read once, and need not stay. It streams best uncut, so there the
  // microkernel sums in blocks by itself.
  schedule.blockRows =
      lightRows.value_or(evenBlock(shape.rows, rowLimit(shape, registers), registers.rows));
  int64_t eighth = machine.level2CacheBytes / 8 / shape.sumBytes;
  int64_t depthLimit = std::min(
      {SumLoop::kProductBlockTerms, 3 * eighth / schedule.blockRows, eighth / registers.columns()});
  if (isOneTileHigh && !machine.isInterpreted)
    depthLimit = kLongestStream;
  schedule.blockSteps =
      evenBlock(shape.runLength, depthLimit, std::max(registers.lanes, kDepthUnroll));
  schedule.blockRuns = evenBlock(shape.runs, depthLimit / schedule.blockSteps, 1);

  // Wide blocks fetch the rows less often, but there must be enough of them to share out.
  int64_t strips = ceilDivide(sizeOrGuess(shape.columns), registers.columns());
  int64_t otherTiles =
      shape.batch.value_or(1) * ceilDivide(sizeOrGuess(shape.rows), schedule.blockRows);
  int64_t stripWork = schedule.blockRows * registers.columns() * sizeOrGuess(shape.runs) *
                      sizeOrGuess(shape.runLength);
  int64_t mostStrips = eighth / (schedule.blockRows * registers.columns());
  int64_t blockStrips = std::min(strips * otherTiles / kWantedTiles, mostStrips);
  blockStrips = std::clamp<int64_t>(std::max(blockStrips, kLeastTileWork / stripWork), 1, strips);
  schedule.blockColumns = blockStrips * registers.columns();
  return schedule;
}

int64_t attentionBlockRows(const Machine &machine, const ContractionShape &scores, bool isMasked) {
  // Each tile packs the keys and the values anew, so tiles are as tall as their scores can be
  // within half of level 2, but not so tall that there are too few of them.
  int64_t height = chooseRegisterTile(machine, scores.sumBytes, {}, {}).rows;
  int64_t fitting = machine.level2CacheBytes / 2 / (sizeOrGuess(scores.columns) * scores.sumBytes);
  int64_t shared = sizeOrGuess(scores.batch) * sizeOrGuess(scores.rows) / kWantedTiles;
  int64_t limit = std::clamp(std::min(fitting, shared), 12 * height, 24 * height);
  // A causal mask hides from a tile only the keys past its last query, so shorter tiles skip more.
  if (isMasked)
    limit = std::clamp(sizeOrGuess(scores.rows) / 8, 5 * height, limit);
  return std::min(evenBlock(scores.rows, limit, height), sizeOrGuess(scores.rows));
}

} // namespace tegula::cpu
