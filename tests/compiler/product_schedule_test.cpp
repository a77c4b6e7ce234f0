// The schedules of a CPU's products and attention. No code is generated.
#include "compiler/schedule/cpu/attention.h"
#include "compiler/schedule/split.h"

#include <gtest/gtest.h>

namespace tegula::cpu {
namespace {

using enum FactorType;

Machine machine(int64_t vectorBytes, int64_t registers, std::vector<std::string> features = {}) {
  Machine made;
  made.vectorBytes = vectorBytes;
  made.vectorRegisters = registers;
  made.features = std::move(features);
  return made;
}

Machine avx2() {
  return machine(32, 16, {"sse4.1"});
}

Machine avx512() {
  return machine(64, 32, {"sse4.1", "avx512vnni", "avx512bf16"});
}

/// Rows of f32 times weights in panels.
ProductFacts layer(StaticSize rows, StaticSize depth, StaticSize columns) {
  return {.rows = rows,
          .columns = columns,
          .runLength = depth,
          .epilogueWidth = 16,
          .left = {.liesAlongDepth = true, .stride = depth},
          .right = {.liesAcrossDepth = true, .stride = 16},
          .weights = WeightFacts()};
}

int64_t tilesOf(const Machine &machine, int64_t rows, int64_t depth, int64_t columns) {
  ProductSchedule schedule = scheduleProduct(machine, layer(rows, depth, columns));
  return llvm::divideCeilSigned(rows, schedule.blockRows) * schedule.rowParts *
         llvm::divideCeilSigned(columns, schedule.tileColumns);
}

std::string dotFor(const Machine &machine, FactorType left, FactorType right, StaticSize rows = 64,
                   int64_t depthDivisor = 32) {
  std::optional<Dot> dot = chooseDot(machine, {{left}, {right}, rows, depthDivisor});
  return dot ? std::string(dot->instruction().name) + (dot->swapsSides ? " swapped" : "") : "none";
}

TEST(RegisterTile, LargeProductsGetTheGeneralShape) {
  EXPECT_EQ(chooseRegisterTile(avx2(), 4, 600, 768), (RegisterTile{6, 2, 8}));
  EXPECT_EQ(chooseRegisterTile(avx512(), 4, 600, 768), (RegisterTile{12, 2, 16}));
  EXPECT_EQ(chooseRegisterTile(avx2(), 8, {}, {}), (RegisterTile{6, 2, 4}));
}

TEST(RegisterTile, NarrowProductsAreNotPadded) {
  EXPECT_EQ(chooseRegisterTile(avx2(), 4, 1, 768), (RegisterTile{1, 8, 8}));
  EXPECT_EQ(chooseRegisterTile(avx2(), 4, 1, 17), (RegisterTile{1, 3, 8}));
  EXPECT_EQ(chooseRegisterTile(avx2(), 4, 8, 768), (RegisterTile{4, 2, 8}));
  EXPECT_EQ(chooseRegisterTile(avx2(), 4, 100, 3), (RegisterTile{10, 1, 8}));
}

void expectSound(const Machine &machine, const ProductFacts &facts) {
  ProductSchedule schedule = scheduleProduct(machine, facts);
  auto [rows, vectors, lanes] = schedule.registers;
  int64_t strip = schedule.registers.columns();
  EXPECT_LE(rows * vectors + std::min(rows, vectors) + 1, machine.vectorRegisters);
  EXPECT_EQ(schedule.blockColumns % strip, 0);
  EXPECT_EQ(schedule.blockColumns % schedule.tileColumns, 0);
  EXPECT_EQ(std::max(strip, schedule.tileColumns) % std::min(strip, schedule.tileColumns), 0);
  EXPECT_EQ(schedule.tileColumns % schedule.epilogueWidth, 0);
  EXPECT_EQ(schedule.blockSteps % lanes, 0);
  EXPECT_EQ(facts.runLength.value_or(1) % schedule.stepUnroll, 0);
  EXPECT_EQ(std::min(schedule.blockSteps, facts.runLength.value_or(1)) % schedule.stepUnroll, 0);
  EXPECT_GT(schedule.blockRows * schedule.blockColumns * schedule.blockSteps, 0);
  EXPECT_EQ(parseSchedule<ProductSchedule>(printSchedule(schedule)), schedule);
}

TEST(ProductSchedule, BlocksAreWholeTilesThatFitTheRegisters) {
  const std::vector<StaticSize> sizes = {{}, 0, 1, 2, 3, 5, 7, 13, 64, 129, 768, 1024, 50257};
  for (const Machine &each : {machine(16, 16), avx2(), avx512()})
    for (int64_t sumBytes : {1, 4, 8})
      for (StaticSize rows : sizes)
        for (StaticSize columns : sizes)
          for (StaticSize depth : sizes) {
            ProductFacts facts = layer(rows, depth, columns);
            facts.runs = 3;
            facts.sumBytes = sumBytes;
            expectSound(each, facts);
          }
}

TEST(ProductSchedule, Prints) {
  EXPECT_EQ(printSchedule(scheduleProduct(avx2(), layer(128, 768, 768))),
            "product multiplier=multiply_add registers=6x2x8 block=132x48x1x256 tile_columns=16 "
            "row_parts=3 banked_blocks=0 unroll=4x1 left=in_place left_lanes=one right=in_place "
            "prefetch=dense prefetches_epilogue epilogue_width=16");
  EXPECT_EQ(parseSchedule<ProductSchedule>("product multiplier=abacus"), std::nullopt);
}

TEST(ProductSchedule, RowsThatShareACacheSetGetShorterTiles) {
  auto heightAt = [](const Machine &machine, int64_t depth) {
    return scheduleProduct(machine, layer(384, depth, 768)).registers.rows;
  };
  EXPECT_EQ(heightAt(avx512(), 768), 12);
  EXPECT_EQ(heightAt(avx512(), 1024), 7);
  EXPECT_EQ(heightAt(avx512(), 3072), 7);
  EXPECT_EQ(heightAt(avx2(), 3072), 6);
}

TEST(ProductSchedule, HasTilesForManyCoresInBlocksForOne) {
  for (const Machine &each : {avx2(), avx512()}) {
    for (auto [rows, depth, columns] :
         {std::array{128, 768, 768}, {128, 3072, 768}, {196, 1024, 256}, {3136, 64, 64}})
      EXPECT_GE(tilesOf(each, rows, depth, columns), 3 * each.cores) << rows << "x" << columns;
    EXPECT_EQ(tilesOf(each, 1, 768, 768), 768 / panelColumns(each, 4, 768));
    EXPECT_EQ(tilesOf(each, 1, 64, 64), 1);
    EXPECT_GE(tilesOf(each, 1, 1024, 100000), 12 * each.cores);

    Machine single = each;
    single.cores = 1;
    ProductSchedule forMany = scheduleProduct(each, layer(128, 768, 768));
    ProductSchedule forOne = scheduleProduct(single, layer(128, 768, 768));
    EXPECT_EQ(forOne.tileColumns, forOne.blockColumns);
    EXPECT_EQ(forMany.blockColumns, forOne.blockColumns);
    EXPECT_EQ(forMany.blockRows, forOne.blockRows);
  }
}

TEST(ProductSchedule, ThinWeightsSplitTheirDepthBetweenGroups) {
  auto partsOf = [](int64_t rows, int64_t depth, int64_t columns, int64_t group = 1) {
    return partsOfWeights(avx512(), {rows, columns, depth / group, group, 32});
  };
  EXPECT_EQ(partsOf(1, 4096, 128), 8);
  EXPECT_EQ(partsOf(1, 3072, 768), 4);
  EXPECT_EQ(partsOf(1, 3072, 768, /*group=*/1024), 1);
  EXPECT_EQ(partsOf(1, 4096, 4096), 1);
  EXPECT_EQ(partsOf(1, 512, 128), 1);
  EXPECT_EQ(partsOfWeights(avx512(), {1, 768, 3072, 1, 32, /*codeBits=*/8}), 1);
  EXPECT_EQ(partsOfWeights(avx512(), {1, 512, 8192, 1, 32, /*codeBits=*/8}), 2);
  EXPECT_EQ(partsOf(128, 4096, 128), 1);
}

TEST(ProductSchedule, SmallWeightsLeaveEachCoreItsRows) {
  ProductFacts facts = layer(196, 64, 384);
  EXPECT_TRUE(scheduleProduct(avx512(), facts).isByRows);
  EXPECT_EQ(scheduleProduct(avx512(), facts).blockRows, 25);
  EXPECT_FALSE(scheduleProduct(avx512(), layer(128, 768, 768)).isByRows);
  facts.weights.reset();
  EXPECT_FALSE(scheduleProduct(avx512(), facts).isByRows);
}

TEST(ProductSchedule, NarrowWeightsStreamPastFewRowsAndArePackedForMany) {
  auto forRows = [](int64_t rows) {
    ProductFacts facts = layer(rows, 32, 768);
    facts.runs = 24;
    facts.right = {.isReady = false, .liesAcrossDepth = true, .isOneBuffer = false};
    facts.weights = {.isPlain = false, .stepsInBundle = 8, .hasSteadyScale = true};
    return scheduleProduct(avx2(), facts);
  };
  EXPECT_EQ(forRows(1).right, RightSourceKind::Unscaled);
  EXPECT_EQ(forRows(1).prefetch, Prefetch::Stream);
  EXPECT_EQ(forRows(1).stepUnroll, 8);
  EXPECT_EQ(forRows(128).right, RightSourceKind::Packed);
}

TEST(ProductSchedule, AMatrixAlongTheDepthIsTurnedUnlessRowsAreFew) {
  ProductFacts facts = layer(2, 64, 512);
  facts.weights.reset();
  facts.right = {.liesAlongDepth = true};
  EXPECT_EQ(scheduleProduct(avx2(), facts).multiplier, MultiplierKind::AlongDepth);
  facts.rows = 64;
  EXPECT_EQ(scheduleProduct(avx2(), facts).right, RightSourceKind::Turned);
}

TEST(Dot, TheBestThatFitsIsChosen) {
  Machine arm = machine(16, 32, {"dotprod", "i8mm"});
  EXPECT_EQ(dotFor(arm, Signed8, Signed8), "smmla");
  EXPECT_EQ(dotFor(arm, Signed8, Signed8, /*rows=*/1), "sdot");
  EXPECT_EQ(dotFor(arm, Signed8, Signed8, 64, /*depthDivisor=*/4), "sdot");
  EXPECT_EQ(dotFor(arm, Signed8, Signed8, 64, /*depthDivisor=*/2), "sdot");
  EXPECT_EQ(dotFor(arm, Signed8, Signed8, /*rows=*/1, /*depthDivisor=*/2), "none");
  EXPECT_EQ(dotFor(avx512(), Signed8, Unsigned8), "vpdpbusd512 swapped");
  EXPECT_EQ(dotFor(avx2(), Signed16, Signed16), "pmaddwd");
  EXPECT_EQ(dotFor(avx2(), BFloat16, BFloat16), "none");
}

TEST(Dot, OneThatFlushesIsGuardedAndKeepsItsRowsTogether) {
  ProductFacts facts = layer(128, 384, 768);
  facts.dot = chooseDot(avx512(), {{BFloat16}, {BFloat16}, 128, 32});
  ProductSchedule schedule = scheduleProduct(avx512(), facts);
  EXPECT_EQ(schedule.multiplier, MultiplierKind::LaneDot);
  EXPECT_TRUE(schedule.guardsDenormals);
  EXPECT_EQ(schedule.rowParts, 1);
  EXPECT_EQ(parseSchedule<ProductSchedule>(printSchedule(schedule)), schedule);

  Machine allowing = avx512();
  allowing.precision.allowsBf16 = true;
  EXPECT_FALSE(scheduleProduct(allowing, facts).guardsDenormals);
}

TEST(AttentionSchedule, FewQueriesShareTheirKeysOut) {
  AttentionFacts facts{.batch = 5, .queries = 3, .keys = std::nullopt, .isSoftmax = true};
  EXPECT_GE(5 * partsOfKeys(avx2(), facts), avx2().cores);
  facts.keys = 300;
  EXPECT_EQ(partsOfKeys(avx2(), facts), 1);
  facts.keys = 4096;
  facts.queries = 200;
  EXPECT_EQ(partsOfKeys(avx2(), facts), 1);
}

TEST(AttentionSchedule, MaskedKeysAreSkippedByShorterTiles) {
  AttentionFacts facts{.batch = 12, .queries = 512, .keys = 512, .isSoftmax = true};
  AttentionSchedule open = scheduleAttention(avx2(), facts);
  facts.isMasked = true;
  AttentionSchedule masked = scheduleAttention(avx2(), facts);
  EXPECT_TRUE(masked.skipsKeys && masked.blockKeys > 0 && !open.skipsKeys);
  EXPECT_LT(masked.blockQueries, open.blockQueries);
  EXPECT_EQ(parseSchedule<AttentionSchedule>(printSchedule(masked)), masked);
  facts.keys = 64;
  EXPECT_FALSE(scheduleAttention(avx2(), facts).skipsKeys);
}

} // namespace
} // namespace tegula::cpu
