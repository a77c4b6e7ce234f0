// The constants here are guesses. That these blocks do not spill is checked with `ptxas`.
#include "compiler/schedule/gpu/contraction.h"

#include "compiler/schedule/gpu/neighbours.h"
#include "compiler/schedule/tuning.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/xxhash.h>

#include <array>
#include <cmath>

namespace tegula::gpu {
namespace {

/// Rows and columns.
constexpr auto kBlocks = std::to_array<std::pair<int64_t, int64_t>>({{128, 256},
                                                                     {128, 128},
                                                                     {64, 256},
                                                                     {64, 128},
                                                                     {128, 64},
                                                                     {32, 128},
                                                                     {64, 64},
                                                                     {32, 64},
                                                                     {64, 32},
                                                                     {32, 32}});

/// Any device has the registers for so many sums in a thread.
constexpr int64_t kSafeSums = 16;
constexpr int64_t kFewestSlices = 3;
constexpr int64_t kMostSlices = 4;
constexpr int64_t kDeepSliceBytes = 128;
constexpr int64_t kMostBandRows = 8;

int64_t factorBytes(const BlockFacts &facts, const BlockSchedule &block) {
  if (block.multiplier == Multiplier::Bytes)
    return 1;
  return block.multiplier == Multiplier::Scalar || block.multiplier == Multiplier::Tf32
             ? facts.sumBytes
             : 2;
}

int64_t sumsOfThread(const BlockSchedule &block) {
  return block.rows * block.columns / kBlockThreads;
}

/// Sums may take half of the registers. A long sum is kept in two parts (kernel/sum_loop.h).
bool fitsRegisters(int64_t registers, const BlockFacts &facts, const BlockSchedule &block) {
  // Devices with cooperative matrices have 128 or more. A longer sum is kept in up to three parts.
  if (block.multiplier == Multiplier::Cooperative)
    return sumsOfThread(block) <=
           (facts.depth.value_or(INT64_MAX) > kProductBlockTerms * kCooperativeSliceDepth ? 32
                                                                                          : 64);

  constexpr int64_t kInstructionBytes = 32;
  int64_t stepsOfTerm = block.isStaged() ? kInstructionBytes / factorBytes(facts, block) : 1;
  bool isLong = facts.depth.value_or(INT64_MAX) > 2 * kProductBlockTerms * stepsOfTerm;
  // Without tensor cores the factors of a step take many registers too.
  int64_t copies = isLong || !block.isStaged() ? 2 : 1;
  int64_t taken = sumsOfThread(block) * llvm::divideCeilSigned(facts.sumBytes, 4) * copies;
  return sumsOfThread(block) <= kSafeSums || 2 * taken <= registers + 1;
}

/// In cycles of one core, for a product that is `parts` times as many batches as shallow.
double timeOf(const Machine &machine, const BlockFacts &facts, const BlockSchedule &block,
              int64_t parts) {
  constexpr double kLoadedBytesPerCycle = 32;
  constexpr double kStartCycles = 1000;
  int64_t bytes = factorBytes(facts, block);
  double rate = (block.multiplier == Multiplier::Scalar ? 512.0 : 2048.0) /
                static_cast<double>(std::max<int64_t>(bytes, 2));
  double step = static_cast<double>(block.rows * block.columns) / rate +
                static_cast<double>((block.rows + block.columns) * bytes) / kLoadedBytesPerCycle;

  // A dynamic number of batches may well be one.
  double blocks =
      static_cast<double>(facts.batches.value_or(1) * parts) *
      static_cast<double>(llvm::divideCeilSigned(estimate(facts.rows), block.rows)) *
      static_cast<double>(llvm::divideCeilSigned(estimate(facts.columns), block.columns));
  double steps = static_cast<double>(estimate(facts.depth)) / static_cast<double>(parts);
  return std::ceil(blocks / static_cast<double>(machine.cores)) * (steps * step + kStartCycles);
}

/// Those that fit so many registers, the fastest first, and of equals the widest.
std::vector<BlockSchedule> rankBlocks(const Machine &machine, const BlockFacts &facts,
                                      int64_t registers, int64_t parts = 1) {
  std::vector<BlockSchedule> blocks;
  for (auto [rows, columns] : kBlocks)
    if (BlockSchedule block = blockWithin(machine, facts, rows, columns);
        fitsRegisters(registers, facts, block) && !llvm::is_contained(blocks, block))
      blocks.push_back(block);
  std::ranges::sort(blocks, {}, [&](const BlockSchedule &block) {
    return std::tuple(timeOf(machine, facts, block, parts), -block.columns, -block.rows);
  });
  return blocks;
}

/// Deep slices have fewer barriers between them. A smaller block leaves room for a second one on
/// its core, which works while this one starts or ends.
void chooseSlices(const Machine &machine, const BlockFacts &facts, BlockSchedule &block,
                  bool mayBeDeep) {
  int64_t workgroups = sumsOfThread(block) > 2 * kSafeSums ? 1 : 2;
  int64_t lineBytes =
      std::min(machine.sharedMemoryBytes, machine.coreSharedMemoryBytes / workgroups) /
      (block.rows + block.columns);
  int64_t depthBytes = estimate(facts.depth) * factorBytes(facts, block);
  if (mayBeDeep && std::min(lineBytes, depthBytes) >= kFewestSlices * kDeepSliceBytes)
    block.sliceBytes = kDeepSliceBytes;
  block.slices =
      std::clamp(std::min(lineBytes, depthBytes) / block.sliceBytes, kFewestSlices, kMostSlices);
}

ContractionSchedule complete(const Machine &machine, const BlockFacts &facts, BlockSchedule block,
                             bool mayBeDeep = true) {
  block.neighbours = facts.neighbours;
  if (block.isStaged())
    chooseSlices(machine, facts, block, mayBeDeep);
  else if (block.multiplier == Multiplier::Scalar)
    block.neighbours = std::min({facts.neighbours, block.columns / kThreadsAcross,
                                 kAccessBytes / std::max(facts.sumBytes, kBankBytes)});

  int64_t down = llvm::divideCeilSigned(facts.rows.value_or(1), block.rows);
  int64_t across = llvm::divideCeilSigned(estimate(facts.columns), block.columns);
  int64_t bandRows = across > kMostBandRows && down * across > machine.cores ? kMostBandRows : 1;
  while (down % bandRows != 0)
    --bandRows;
  return {block, bandRows};
}

/// Vulkan does not say how many registers there are, so only timing shows whether these fit.
std::vector<ContractionSchedule> candidatesFor(const Machine &machine, const BlockFacts &facts,
                                               const ContractionSchedule &usual) {
  constexpr int64_t kLikelyRegisters = 255;
  constexpr size_t kMostBlocks = 6;
  std::vector<ContractionSchedule> candidates = {usual};
  auto add = [&](const ContractionSchedule &schedule) {
    if (!llvm::is_contained(candidates, schedule))
      candidates.push_back(schedule);
  };

  add({usual.block, 1});
  std::vector<BlockSchedule> blocks = rankBlocks(machine, facts, kLikelyRegisters);
  for (const BlockSchedule &block : llvm::ArrayRef(blocks).take_front(kMostBlocks))
    for (bool mayBeDeep : {true, false})
      add(complete(machine, facts, block, mayBeDeep));
  return candidates;
}

} // namespace

bool fillsBlocks(const BlockFacts &facts) {
  // A thinner block is mostly padding, and the time goes into reading the other matrix once.
  constexpr int64_t kThinnestSide = 5;
  return std::min(estimate(facts.rows), estimate(facts.columns)) >= kThinnestSide;
}

ContractionSchedule scheduleContraction(const Machine &machine, const BlockFacts &facts,
                                        llvm::StringRef kernel) {
  ContractionSchedule usual =
      complete(machine, facts, rankBlocks(machine, facts, machine.threadRegisters).front());
  if (!machine.tuning)
    return usual;

  // The rules' own schedule and the cores stand for the machine and the types.
  std::string key = llvm::formatv(
      "batch={0} rows={1} columns={2} depth={3} cores={4} rules={5:x-8}", spell(facts.batches),
      spell(facts.rows), spell(facts.columns), spell(facts.depth), machine.cores,
      static_cast<uint32_t>(llvm::xxh3_64bits(printSchedule(usual))));
  return machine.tuning->choose(kernel, key, candidatesFor(machine, facts, usual));
}

int64_t partsOfDepth(const Machine &machine, const BlockFacts &facts) {
  constexpr int64_t kShortestPart = 256;
  constexpr double kLaunchCycles = 5000;
  // What one core stores and loads again in a cycle.
  constexpr double kMergedBytesPerCycle = 4;
  // The model is too rough to trust for less.
  constexpr double kLeastGain = 1.25;

  auto timeIn = [&](int64_t parts) {
    BlockSchedule block = rankBlocks(machine, facts, machine.threadRegisters, parts).front();
    return timeOf(machine, facts, block, parts);
  };
  double sumsBytes = static_cast<double>(estimate(facts.batches) * estimate(facts.rows)) *
                     static_cast<double>(estimate(facts.columns) * facts.sumBytes);
  int64_t best = 1;
  double least = timeIn(1) / kLeastGain;
  for (int64_t parts = 2; parts <= std::min(estimate(facts.depth) / kShortestPart, machine.cores);
       ++parts) {
    double merging = static_cast<double>(parts) * sumsBytes / kMergedBytesPerCycle /
                     static_cast<double>(machine.cores);
    if (double time = timeIn(parts) + kLaunchCycles + merging; time < least)
      std::tie(best, least) = std::pair(parts, time);
  }
  return best;
}

} // namespace tegula::gpu
