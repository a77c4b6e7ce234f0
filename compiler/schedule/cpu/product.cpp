#include "compiler/schedule/cpu/product.h"

#include "compiler/schedule/cpu/blocks.h"
#include "compiler/schedule/cpu/group_dot.h"

#include <llvm/ADT/SmallVectorExtras.h>

#include <numeric>

namespace tegula::cpu {
namespace {

// Guesses, unless they name a benchmark.

/// With fewer rows the time goes to fetching the right matrix, which is then best read as it lies.
constexpr int64_t kFewestRowsToPackFor = 8;
/// With more rows, turning the right matrix once costs less than turning the sums of each row.
constexpr int64_t kMostRowsAlongDepth = 4;
/// Vectors of more lanes are of small integers, which have no multiply-add by lane.
constexpr int64_t kMostLanesByLane = 4;
constexpr int64_t kLongestShortRun = 128;
/// Adding up this many blocks rounds far less than adding up the steps of each.
constexpr int64_t kBlocksForEachBanking = 32;

/// Smaller tensors are in level 2 anyway.
constexpr double kFewestPrefetchedElements = 64 * 1024;
/// Chosen on gpt2-decode-int8.
constexpr int64_t kStreamLeadBytes = 16384;
/// Chosen on SmolLM2-360M in Q4_0.
constexpr int64_t kCacheLeadBytes = 8192;
constexpr int64_t kGroupLeadBytes = 4096;

bool isLarge(std::initializer_list<StaticSize> sizes) {
  double elements = 1;
  for (StaticSize size : sizes)
    elements *= size ? static_cast<double>(*size) : kFewestPrefetchedElements;
  return elements >= kFewestPrefetchedElements;
}

bool isDecoded(const ProductFacts &facts) {
  return facts.weights && !facts.weights->isPlain;
}

LeftSourceKind chooseLeft(const ProductFacts &facts, const ProductSchedule &schedule) {
  if (facts.isLeftGiven && schedule.multiplier != MultiplierKind::MatrixDot)
    return facts.dot ? LeftSourceKind::PackedByRow : LeftSourceKind::Given;
  if (schedule.multiplier == MultiplierKind::BytecodeTile)
    return facts.left.isStrided ? LeftSourceKind::InPlace : LeftSourceKind::PackedByRow;

  // One that lies along its rows would take a cache line for each step, and all from few sets.
  bool isReused = facts.columns.value_or(INT64_MAX) > 2 * schedule.registers.columns();
  bool isCrosswise = facts.left.liesAcrossDepth && !facts.left.liesAlongDepth;
  if (schedule.multiplier == MultiplierKind::MatrixDot ||
      (isReused && isCrosswise && schedule.blockRows >= schedule.registers.lanes))
    return LeftSourceKind::PackedByStep;

  // Converting it would be scalar work in the innermost loop.
  bool isPlain = facts.left.isLinear && facts.left.isReady;
  return isPlain ? LeftSourceKind::InPlace : LeftSourceKind::PackedByRow;
}

/// Also settles how the right matrix is prefetched, and whether vectors run along the depth.
void chooseRight(const Machine &machine, const ProductFacts &facts, ProductSchedule &schedule) {
  const MatrixFacts &right = facts.right;
  if (schedule.multiplier == MultiplierKind::BytecodeTile) {
    schedule.right = right.isStrided ? RightSourceKind::InPlace : RightSourceKind::Packed;
    return;
  }

  // A strip that is used again must be dense, or it takes more of the cache than its size.
  bool isReused = schedule.blockRows > 2 * schedule.registers.rows;
  bool isDirect = right.isLinear && right.liesAcrossDepth;
  if (isDirect && isReused) {
    bool isDense = right.stride.value_or(INT64_MAX) <= schedule.registers.columns();
    if (right.isOneBuffer)
      schedule.prefetch = isDense ? Prefetch::Dense : Prefetch::ByStep;
    isDirect = isDense && right.isReady;
  } else if (isDirect && isDecoded(facts)) {
    schedule.prefetch = Prefetch::Stream;
  }

  bool turns = !right.liesAcrossDepth && right.liesAlongDepth &&
               facts.runLength.value_or(INT64_MAX) >= schedule.registers.lanes;
  if (isDirect) {
    if (facts.weights && facts.weights->hasSteadyScale && facts.runLength >= 2)
      schedule.right = RightSourceKind::Unscaled;
  } else if (!turns) {
    schedule.right = RightSourceKind::Packed;
  } else if (schedule.blockRows <= kMostRowsAlongDepth && facts.sumsFloats && !facts.dot &&
             !machine.isInterpreted) {
    schedule.multiplier = MultiplierKind::AlongDepth;
  } else {
    schedule.right = RightSourceKind::Turned;
    if (isReused)
      schedule.prefetch = Prefetch::ByColumn;
  }

  // Several queries take long enough over a line that the processor stops fetching ahead.
  if (facts.wholeRows > 1 && !isReused && !machine.isInterpreted &&
      schedule.prefetch == Prefetch::None)
    schedule.prefetch = Prefetch::Ahead;
}

/// It divides the length of a run.
int64_t chooseUnroll(const ProductFacts &facts, const ProductSchedule &schedule) {
  int64_t length = facts.runLength.value_or(0);
  // The shifts that take a bundle apart are constants if its steps are unrolled.
  if (facts.weights && length > 0) {
    int64_t unroll = std::max(facts.weights->stepsInBundle, kDepthUnroll);
    if (length % unroll == 0 && schedule.blockSteps % unroll == 0)
      return unroll;
  }
  if (length == 0 || schedule.registers.vectors > 4)
    return 1;
  if (length < kDepthUnroll)
    return length;
  return length % kDepthUnroll == 0 ? kDepthUnroll : 1;
}

void chooseRounds(const Machine &machine, const ProductFacts &facts, ProductSchedule &schedule) {
  schedule.stepUnroll = chooseUnroll(facts, schedule);
  schedule.packUnroll = isDecoded(facts) ? schedule.stepUnroll : 1;
  // Narrow factors would be loaded one by one under a mask, so short runs get short vectors.
  if (schedule.left > LeftSourceKind::Given)
    schedule.packWidth = schedule.registers.lanes;
  if (facts.dot && facts.runLength && !facts.isLeftGiven && facts.runLength < kLongestShortRun)
    schedule.packWidth = std::gcd(schedule.packWidth, *facts.runLength);
  if (!machine.multipliesByLane || schedule.registers.lanes > kMostLanesByLane)
    return;
  if (schedule.stepUnroll == 1)
    schedule.stepUnroll = schedule.registers.lanes;
  schedule.leftLanes =
      schedule.left == LeftSourceKind::PackedByStep ? LeftLanes::Rows : LeftLanes::Steps;
}

void chooseGroups(const Machine &machine, const ProductFacts &facts, ProductSchedule &schedule) {
  schedule.multiplier = MultiplierKind::GroupDot;
  schedule.groupDot = facts.groupDot.value_or(0);
  schedule.prefetch = Prefetch::Stream;

  GroupHeights heights = groupHeightsOf(machine);
  schedule.unpacksGroups = facts.rows.value_or(INT64_MAX) > heights.mostRowsInPlace;
  if (!facts.rows) {
    schedule.fewRows = heights.mostRowsInPlace;
    schedule.fewRowsHeight = heights.forFewRows;
  }
}

bool hasManyBlocksOfDepth(const ProductFacts &facts, const ProductSchedule &schedule) {
  if (!facts.runs || !facts.runLength)
    return facts.runs != 0 && facts.runLength != 0;
  return ceilDivide(*facts.runs, schedule.blockRuns) *
             ceilDivide(*facts.runLength, schedule.blockSteps) >
         kBlocksForEachBanking;
}

} // namespace

std::optional<Dot> chooseDot(const Machine &machine, const FactorFacts &factors) {
  for (auto [number, instruction] : llvm::enumerate(dotInstructions())) {
    bool isRagged = factors.depthDivisor % instruction.steps() != 0;
    bool isMatrix = instruction.multiplier == MultiplierKind::MatrixDot;
    bool needsPacking = instruction.takesFloats() || isMatrix || isRagged;
    if (!machine.has(instruction) || (isMatrix && isRagged) ||
        (needsPacking && factors.rows.value_or(INT64_MAX) < kFewestRowsToPackFor))
      continue;
    for (bool swaps : {false, true})
      if (llvm::is_contained(swaps ? factors.right : factors.left, instruction.first) &&
          llvm::is_contained(swaps ? factors.left : factors.right, instruction.second))
        return Dot{number, swaps};
  }
  return std::nullopt;
}

ProductSchedule scheduleProduct(const Machine &machine, const ProductFacts &facts,
                                const Leaning &leaning) {
  ProductFacts block = facts;
  if (facts.wholeRows)
    block.rows = facts.wholeRows;
  ProductSchedule schedule = chooseBlocks(machine, block, leaning);
  schedule.blockRows = facts.wholeRows.value_or(schedule.blockRows);
  if (facts.sumsFloats && hasManyBlocksOfDepth(facts, schedule))
    schedule.bankedBlocks = kBlocksForEachBanking;

  schedule.dot = facts.dot;
  schedule.guardsDenormals =
      facts.dot && facts.dot->instruction().flushesDenormals() && !machine.precision.allowsBf16;
  if (facts.dot)
    schedule.multiplier = facts.dot->instruction().multiplier;
  else if (machine.isInterpreted && facts.hasUsualSums)
    schedule.multiplier = MultiplierKind::BytecodeTile;

  if (facts.groupDot) {
    chooseGroups(machine, facts, schedule);
  } else {
    schedule.left = chooseLeft(facts, schedule);
    chooseRight(machine, facts, schedule);
    chooseRounds(machine, facts, schedule);
  }

  bool hasWholeRounds =
      facts.runs && facts.runLength && *facts.runLength % schedule.stepUnroll == 0;
  if ((schedule.prefetch == Prefetch::Stream && !hasWholeRounds) ||
      !isLarge({facts.batch, facts.runs, facts.runLength, facts.columns}))
    schedule.prefetch = Prefetch::None;
  if (schedule.prefetch == Prefetch::Stream)
    schedule.leadBytes = facts.groupDot ? kGroupLeadBytes : kStreamLeadBytes;
  if (schedule.prefetch == Prefetch::Ahead)
    schedule.leadBytes = kCacheLeadBytes;
  schedule.prefetchesEpilogue = isLarge({facts.batch, facts.rows, facts.columns});

  schedule.tileColumns = schedule.blockColumns;
  if (!facts.wholeRows)
    chooseTiles(machine, facts, schedule);
  schedule.epilogueWidth = std::gcd(facts.epilogueWidth, schedule.tileColumns);
  return schedule;
}

void ProductSchedule::describe(Fields &fields) {
  fields.heading("product");
  fields.choice("multiplier", multiplier,
                {"multiply_add", "along_depth", "bytecode_tile", "group_dot", "lane_dot",
                 "pair_dot", "half_dot", "matrix_dot"});
  if (multiplier >= MultiplierKind::LaneDot) {
    dot = dot.value_or(Dot());
    auto nameOf = [](const DotInstruction &instruction) {
      return llvm::StringRef(instruction.name);
    };
    fields.choice("instruction", dot->number, llvm::map_to_vector(dotInstructions(), nameOf));
    fields.flag("swaps_sides", dot->swapsSides);
    fields.flag("guards_denormals", guardsDenormals);
  }
  if (multiplier == MultiplierKind::GroupDot) {
    auto nameOf = [](const GroupDotInstruction &instruction) {
      return llvm::StringRef(instruction.name);
    };
    fields.choice("instruction", groupDot, llvm::map_to_vector(groupDotInstructions(), nameOf));
    fields.flag("unpacks_groups", unpacksGroups);
    fields.numbers("few_rows", {&fewRows, &fewRowsHeight});
  }
  fields.numbers("registers", {&registers.rows, &registers.vectors, &registers.lanes});
  fields.numbers("block", {&blockRows, &blockColumns, &blockRuns, &blockSteps});
  fields.number("tile_columns", tileColumns);
  fields.number("row_parts", rowParts);
  fields.flag("by_rows", isByRows);
  fields.number("banked_blocks", bankedBlocks);
  fields.numbers("unroll", {&stepUnroll, &packUnroll});

  fields.choice("left", left, {"in_place", "given", "packed_by_row", "packed_by_step"});
  if (left > LeftSourceKind::Given)
    fields.number("pack_width", packWidth);
  fields.choice("left_lanes", leftLanes, {"one", "steps", "rows"});
  fields.choice("right", right, {"in_place", "unscaled", "packed", "turned"});
  fields.choice("prefetch", prefetch, {"none", "dense", "by_step", "by_column", "stream", "ahead"});
  if (prefetch >= Prefetch::Stream)
    fields.number("lead_bytes", leadBytes);
  fields.flag("prefetches_epilogue", prefetchesEpilogue);
  fields.number("epilogue_width", epilogueWidth);
}

} // namespace tegula::cpu
