// The schedules of all kernels but a CPU's products. No code is generated.
#include "compiler/schedule/cpu/loops.h"
#include "compiler/schedule/gpu/attention.h"
#include "compiler/schedule/gpu/lines.h"
#include "compiler/schedule/gpu/rows.h"
#include "compiler/schedule/split.h"

#include <gtest/gtest.h>

namespace tegula {
namespace {

constexpr StaticSize kDynamic;

template <typename Schedule>
void expectText(const Schedule &schedule, const std::string &text) {
  EXPECT_EQ(printSchedule(schedule), text);
  EXPECT_EQ(parseSchedule<Schedule>(text), schedule);
  EXPECT_EQ(parseSchedule<Schedule>(text + " more"), std::nullopt);
}

Machine withCores(int64_t cores) {
  Machine machine;
  machine.cores = cores;
  return machine;
}

/// An addition of two tensors of f32, with AVX2.
cpu::LoopFacts cheap(StaticSize rows, StaticSize length, StaticSize steps = 1) {
  return {.rows = rows, .run = {length, 8}, .steps = steps, .tensors = 3, .cheapOps = 1};
}

/// About as much as a GELU or a layer norm.
cpu::LoopFacts costly(StaticSize rows, StaticSize length) {
  return {.rows = rows, .run = {length, 8}, .tensors = 4, .cheapOps = 6, .costlyOps = 2};
}

int64_t tilesOf(const cpu::LoopSchedule &schedule, int64_t rows, int64_t columns = 1) {
  return llvm::divideCeilSigned(rows, schedule.tileRows) *
         llvm::divideCeilSigned(columns, schedule.tileColumns);
}

TEST(CpuLoops, PrintAndParse) {
  expectText(cpu::LoopSchedule{8, 21, 1024}, "loops width=8 tile_rows=21 tile_columns=1024");
  expectText(cpu::TransposingSchedule{{8, 32, 64}},
             "transposing width=8 tile_rows=32 tile_columns=64");
  expectText(cpu::WindowSchedule{{8, 3, 64}, 7},
             "windows width=8 tile_rows=3 tile_columns=64 pixels=7");
}

TEST(CpuLoops, VectorsFitTheRun) {
  EXPECT_EQ(cpu::scheduleMap({}, cheap(100, 3)).width, 1);
  EXPECT_EQ(cpu::scheduleMap({}, cheap(100, 4)).width, 4);
  EXPECT_EQ(cpu::scheduleMap({}, cheap(100, kDynamic)).width, 8);
  EXPECT_EQ(cpu::scheduleRow({}, cheap(100, 3)).width, 4);

  EXPECT_EQ(cpu::interleavedWidth({1001, 8, false, true}), 16);
  EXPECT_EQ(cpu::interleavedWidth({1001, 8, false, false}), 8);
  EXPECT_EQ(cpu::interleavedWidth({40, 8, false, true}), 8);
  EXPECT_EQ(cpu::interleavedWidth({kDynamic, 8, true, true}), 16);
  EXPECT_EQ(cpu::interleavedTotals(63, 8), 1);
  EXPECT_EQ(cpu::interleavedTotals(kDynamic, 8), 4);
}

TEST(CpuLoops, EnoughWorkMakesFourTilesForEachCore) {
  for (int64_t cores : {8, 32, 128}) {
    Machine machine = withCores(cores);
    EXPECT_GE(tilesOf(cpu::scheduleMap(machine, cheap(1, 1 << 21)), 1, 1 << 21), 4 * cores);
    EXPECT_GE(tilesOf(cpu::scheduleRow(machine, costly(512, 768)), 512), 4 * cores);
    EXPECT_GE(tilesOf(cpu::scheduleSort(machine, cheap(1024, 32)), 1024), 4 * cores);
    EXPECT_GE(tilesOf(cpu::scheduleScan(machine, cheap(64, 512, 100)), 64, 512), 4 * cores);
    EXPECT_GE(tilesOf(cpu::scheduleScatter(machine, cheap(256, 256, 50)), 256, 256), 4 * cores);
  }
}

TEST(CpuLoops, TilesOfCommonLayers) {
  EXPECT_EQ(tilesOf(cpu::scheduleRow({}, costly(128, 768)), 128), 128);
  EXPECT_EQ(tilesOf(cpu::scheduleMap({}, costly(1, 100'000)), 1, 100'000), 98);
  // These two are over in about 30 microseconds, and no tile is much shorter than one.
  EXPECT_EQ(tilesOf(cpu::scheduleMap({}, cheap(1, 100'000)), 1, 100'000), 25);
  EXPECT_EQ(tilesOf(cpu::scheduleMap({}, cheap(1, 2048, 49)), 1, 2048), 32);
}

TEST(CpuLoops, LittleWorkIsOneTile) {
  Machine machine = withCores(128);
  cpu::LoopFacts strided = cheap(50, 300);
  strided.isStrided = true;
  EXPECT_EQ(tilesOf(cpu::scheduleMap(machine, strided), 50, 300), 1);
  EXPECT_EQ(tilesOf(cpu::scheduleMap(machine, cheap(1, 17'000)), 1, 17'000), 1);
  EXPECT_EQ(tilesOf(cpu::scheduleMap(machine, cheap(kDynamic, 100)), 150, 100), 1);
  EXPECT_EQ(tilesOf(cpu::scheduleRow(machine, costly(4, 768)), 4), 1);
  EXPECT_EQ(tilesOf(cpu::scheduleSort(machine, cheap(10, 16)), 10), 1);
  EXPECT_EQ(tilesOf(cpu::scheduleScan(machine, cheap(2, 200, 30)), 2, 200), 1);
  EXPECT_EQ(tilesOf(cpu::scheduleScatter(machine, cheap(1, 768, 8)), 1, 768), 1);
}

TEST(CpuLoops, TilesHoldWholeVectorsAndCacheLines) {
  for (int64_t length : {1, 3, 7, 49, 60}) {
    for (auto *schedule : {cpu::scheduleMap, cpu::scheduleScan, cpu::scheduleScatter}) {
      cpu::LoopSchedule loops = schedule({}, cheap(100'000, length));
      EXPECT_EQ(loops.tileColumns % 16, 0) << length;
      EXPECT_EQ(loops.tileRows * length % 16, 0) << length;
    }
  }

  cpu::LoopFacts bytes = cheap(1000, 1000, 100'000);
  bytes.run.nativeWidth = 128;
  EXPECT_EQ(cpu::scheduleMap({}, bytes), (cpu::LoopSchedule{128, 1, 128}));
}

TEST(CpuLoops, EmptyWorkHasTilesOfSomeSize) {
  for (auto *schedule : {cpu::scheduleMap, cpu::scheduleRow, cpu::scheduleScan, cpu::scheduleSort,
                         cpu::scheduleScatter}) {
    for (const cpu::LoopFacts &facts : {cheap(0, 5), cheap(5, 0), cheap(kDynamic, 0, 0)}) {
      auto [width, rows, columns] = schedule({}, facts);
      EXPECT_GE(std::min({width, rows, columns}), 1);
    }
  }
}

TEST(CpuLoops, Transposing) {
  EXPECT_EQ(cpu::scheduleTransposing({}, costly(4096, 4096), 1, 1)->tileRows, 64);
  EXPECT_EQ(cpu::scheduleTransposing({}, costly(128, 768), 1, 1)->tileRows, 16);
  EXPECT_FALSE(cpu::scheduleTransposing({}, cheap(4, 768), 1, 1));
  EXPECT_FALSE(cpu::scheduleTransposing({}, cheap(128, 768), 1, 0));
  EXPECT_FALSE(cpu::scheduleTransposing({}, cheap(128, 768), 1, 5));

  Machine interpreter;
  interpreter.isInterpreted = true;
  EXPECT_FALSE(cpu::scheduleTransposing(interpreter, cheap(128, 768), 1, 1));
}

Machine smallGpu() {
  Machine machine;
  machine.subgroupLanes = 8;
  machine.sharedMemoryBytes = int64_t{32} * 1024;
  machine.driverUnrolls = true;
  return machine;
}

Machine largeGpu() {
  Machine machine = withCores(128);
  machine.subgroupLanes = 32;
  machine.sharedMemoryBytes = int64_t{48} * 1024;
  machine.threadRegisters = 255;
  machine.hasTensorCores = true;
  return machine;
}

TEST(GpuThreads, Elements) {
  expectText(gpu::scheduleElements(largeGpu(), 40, false),
             "elements threads=64 rounds=1 neighbours=1");
  expectText(gpu::scheduleElements(largeGpu(), 1 << 20, false),
             "elements threads=256 rounds=4 neighbours=1");
  expectText(gpu::scheduleElements(largeGpu(), 1 << 20, true),
             "elements threads=256 rounds=1 neighbours=1");
}

TEST(GpuThreads, NeighboursOnceEveryCoreHasWork) {
  auto neighbours = [](StaticSize count) {
    return gpu::scheduleElements(largeGpu(), count, false, 8).neighbours;
  };
  EXPECT_EQ(neighbours(1 << 15), 1);
  EXPECT_EQ(neighbours(1 << 16), 2);
  EXPECT_EQ(neighbours(1 << 20), 8);
  EXPECT_EQ(neighbours(kDynamic), 8);
}

TEST(GpuThreads, AsManySquaresAsFit) {
  std::vector<int64_t> doubles(9, 8);
  expectText(*gpu::scheduleTransposing(smallGpu(), doubles), "transposing threads=256 operands=3");
  expectText(*gpu::scheduleTransposing(largeGpu(), doubles), "transposing threads=256 operands=5");
  EXPECT_FALSE(gpu::scheduleTransposing(largeGpu(), {}));
  EXPECT_FALSE(gpu::fillsSquares(7));
  EXPECT_TRUE(gpu::fillsSquares(kDynamic));
}

TEST(GpuThreads, Teams) {
  expectText(gpu::scheduleTeams(largeGpu(), 128, 768, true),
             "teams members=128 count=2 along_rows");
  expectText(gpu::scheduleTeams(smallGpu(), 128, 768, true), "teams members=64 count=4 along_rows");
  expectText(gpu::scheduleTeams(largeGpu(), 768, 4096, false), "teams members=16 count=16");
  EXPECT_FALSE(gpu::needsTeam(63));
  EXPECT_TRUE(gpu::needsTeam(kDynamic));
}

TEST(GpuThreads, FewLongReductionsHaveParts) {
  EXPECT_EQ(gpu::partsForTeams(largeGpu(), 1, 1 << 17, true), 64);
  EXPECT_EQ(gpu::partsForTeams(largeGpu(), 1, 1 << 14, true), 1);
  EXPECT_EQ(gpu::partsForTeams(largeGpu(), 4096, 1 << 17, true), 1);
}

TEST(GpuThreads, RowsWithNeighbours) {
  expectText(gpu::scheduleRows(largeGpu(), 1, 768, true, 8),
             "teams members=128 count=1 along_rows neighbours=8");
  expectText(gpu::scheduleRows(largeGpu(), 9999, 768, true, 8),
             "teams members=32 count=8 along_rows neighbours=8");
  expectText(gpu::scheduleRows(largeGpu(), 9999, 64, true, 4),
             "teams members=16 count=16 along_rows neighbours=4");
}

TEST(GpuLines, Sorts) {
  expectText(gpu::scheduleSort(largeGpu(), {100, 1, 1, 8}, 100), "network threads=64 lines=1");
  expectText(gpu::scheduleSort(largeGpu(), {8, 999, 1, 8}, 8), "network threads=256 lines=64");
  expectText(gpu::scheduleSort(largeGpu(), {kDynamic, 9, 1, 8}, 1024),
             "network threads=256 lines=1");
  expectText(gpu::scheduleSort(largeGpu(), {kDynamic, 9, 1, 8}, kDynamic),
             "network threads=256 lines=1 in_scratch");
  EXPECT_EQ(gpu::partOfSort(largeGpu(), {2048, 1, 1, 8}), std::nullopt);
  EXPECT_EQ(gpu::partOfSort(largeGpu(), {2049, 1, 1, 8}), 1024);
  EXPECT_EQ(gpu::partOfSort(largeGpu(), {2049, 999, 1, 8}), std::nullopt);
  EXPECT_EQ(gpu::partOfSort(largeGpu(), {kDynamic, 999, 1, 100}), 256);
}

TEST(GpuLines, Scans) {
  expectText(*gpu::scheduleScan(largeGpu(), {5000, 1, 1, 4}),
             "scan items=7 teams members=256 count=1 along_rows");
  expectText(*gpu::scheduleScan(largeGpu(), {5000, 64, 64, 4}),
             "scan items=7 teams members=8 count=32");
  expectText(*gpu::scheduleScan(largeGpu(), {5000, 1, 1, 72}),
             "scan items=1 teams members=128 count=1 along_rows");
  EXPECT_FALSE(gpu::scheduleScan(largeGpu(), {31, 1, 1, 4}));
  EXPECT_FALSE(gpu::scheduleScan(largeGpu(), {5000, 1 << 20, 1024, 4}));
  EXPECT_EQ(gpu::partOfScan(largeGpu(), {5000, 1, 1, 4}), std::nullopt);
  EXPECT_EQ(gpu::partOfScan(largeGpu(), {50000, 1, 1, 4}), 7 * 256);
  EXPECT_EQ(gpu::partOfScan(largeGpu(), {50000, 999, 1, 4}), std::nullopt);
}

TEST(GpuBlocks, Attention) {
  expectText(
      gpu::schedulePasses(largeGpu(), {12, 200, 200, 4, gpu::Multiplier::Half}, {12, 200, 24}),
      "scoring rows=32 columns=64 multiplier=half unrolled "
      "mixing rows=32 columns=32 multiplier=scalar unrolled "
      "teams members=8 count=32 along_rows");
}

TEST(Split, OnlyLongReductionsWithFewResults) {
  using enum SplitFacts::Kind;
  EXPECT_EQ(scheduleSplit({}, {AlongRows, 1, {1 << 20}}), (Split{0, 1 << 14}));
  EXPECT_EQ(scheduleSplit(withCores(128), {AlongRows, 1, {1 << 20}}), (Split{0, 1 << 12}));
  EXPECT_EQ(scheduleSplit({}, {AlongRows, 1, {3, 1 << 20}}), (Split{1, 1 << 14}));
  EXPECT_EQ(scheduleSplit({}, {Product, 720, {30030}}), (Split{0, 30030 / 55}));
  EXPECT_FALSE(scheduleSplit({}, {AlongRows, 1, {1 << 19}}));
  EXPECT_EQ(scheduleSplit({}, {AlongRows, 1, {1 << 17}, 1}), (Split{0, 1 << 11}));
  EXPECT_FALSE(scheduleSplit({}, {AlongRows, 5, {1 << 20}}));
  EXPECT_FALSE(scheduleSplit({}, {DownColumns, 0, {1 << 20}}));
}

TEST(Split, AnyLength) {
  using enum SplitFacts::Kind;
  EXPECT_EQ(scheduleSplit({}, {DownColumns, 36, {30011}}), (Split{0, 30011 / 64}));
  EXPECT_EQ(scheduleSplit({}, {AlongRows, 1, {kDynamic}}), (Split{0, 1 << 15}));
  EXPECT_EQ(scheduleSplit({}, {AlongRows, 1, {16, kDynamic}}), (Split{1, 1 << 11}));
  EXPECT_EQ(scheduleSplit({}, {DownColumns, 256, {kDynamic}}), (Split{0, 1024}));
  EXPECT_EQ(scheduleSplit({}, {AlongRows, 1, {kDynamic, 1 << 20}}), (Split{1, 1 << 14}));
  EXPECT_FALSE(scheduleSplit({}, {AlongRows, 4, {kDynamic}}));
}

} // namespace
} // namespace tegula
