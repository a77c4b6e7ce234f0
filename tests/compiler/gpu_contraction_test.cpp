// The schedules of a GPU's matmuls and convolutions. No code is generated.
#include "compiler/schedule/gpu/contraction.h"
#include "compiler/schedule/gpu/neighbours.h"
#include "compiler/schedule/split.h"
#include "compiler/schedule/tuning.h"

#include <gtest/gtest.h>

namespace tegula::gpu {
namespace {

constexpr StaticSize kDynamic;

Machine anyGpu() {
  Machine machine;
  machine.device = Device::Vulkan;
  machine.sharedMemoryBytes = 32 << 10;
  machine.driverUnrolls = true;
  return machine;
}

Machine largeGpu(int64_t cores = 132, int64_t sharedKibibytes = 99) {
  Machine machine;
  machine.device = Device::Cuda;
  machine.cores = cores;
  machine.sharedMemoryBytes = sharedKibibytes << 10;
  machine.coreSharedMemoryBytes = 228 << 10;
  machine.threadRegisters = 255;
  machine.hasTensorCores = true;
  return machine;
}

BlockFacts halves(StaticSize rows, StaticSize columns, StaticSize depth) {
  return {1, rows, columns, 4, Multiplier::Half, depth, 8};
}

BlockFacts singles(StaticSize rows, StaticSize columns, StaticSize depth) {
  return {1, rows, columns, 4, Multiplier::Tf32, depth, 4};
}

std::string textOf(const Machine &machine, const BlockFacts &facts) {
  ContractionSchedule schedule = scheduleContraction(machine, facts);
  std::string text = printSchedule(schedule);
  EXPECT_EQ(parseSchedule<ContractionSchedule>(text), schedule);
  return text;
}

int64_t sumsOf(const Machine &machine, const BlockFacts &facts) {
  BlockSchedule block = scheduleContraction(machine, facts).block;
  return block.rows * block.columns;
}

TEST(GpuContraction, ALargeProduct) {
  EXPECT_EQ(textOf(largeGpu(), halves(4096, 4096, 4096)),
            "block rows=128 columns=256 multiplier=half unrolled neighbours=8 slices=4x64 band=8");
  EXPECT_EQ(textOf(largeGpu(), singles(4096, 4096, 4096)),
            "block rows=128 columns=128 multiplier=scalar unrolled neighbours=4 band=8");
  EXPECT_EQ(textOf(anyGpu(), halves(4096, 4096, 4096)),
            "block rows=64 columns=64 multiplier=scalar neighbours=4 band=8");
}

TEST(GpuContraction, BlocksShrinkUntilEveryCoreHasOne) {
  EXPECT_EQ(sumsOf(largeGpu(32), halves(1024, 1024, 1024)), 128 * 256);
  EXPECT_EQ(sumsOf(largeGpu(64), halves(1024, 1024, 1024)), 128 * 128);
  EXPECT_EQ(sumsOf(largeGpu(132), halves(1024, 1024, 1024)), 64 * 128);
  EXPECT_EQ(sumsOf(largeGpu(132), halves(256, 1024, 1024)), 32 * 64);
}

TEST(GpuContraction, SumsInTwoPartsTakeTwiceTheRegisters) {
  EXPECT_EQ(sumsOf(largeGpu(), halves(4096, 4096, 1 << 15)), 128 * 128);
  EXPECT_EQ(sumsOf(largeGpu(), halves(4096, 4096, kDynamic)), 128 * 128);
  EXPECT_EQ(sumsOf(largeGpu(), {1, 4096, 4096, 8}), 64 * 128);
}

TEST(GpuContraction, SlicesFillTheSharedMemory) {
  for (int64_t kibibytes : {99, 163, 227}) {
    BlockSchedule block =
        scheduleContraction(largeGpu(132, kibibytes), halves(4096, 4096, 4096)).block;
    int64_t bytes = block.slices * block.sliceBytes * (block.rows + block.columns);
    EXPECT_LE(bytes, kibibytes << 10);
    EXPECT_GT(bytes, kibibytes << 9);
  }
}

TEST(GpuContraction, TensorCoresForF32OnlyWhereAllowed) {
  Machine machine = largeGpu();
  EXPECT_EQ(scheduleContraction(machine, singles(20, 20, 20)).block.multiplier, Multiplier::Scalar);
  machine.precision.allowsTf32 = true;
  EXPECT_EQ(scheduleContraction(machine, singles(20, 20, 20)).block.multiplier, Multiplier::Tf32);
  EXPECT_FALSE(fillsBlocks(singles(4, 1024, 20)));
}

TEST(GpuContraction, OnlyANarrowAndDeepProductIsSplit) {
  EXPECT_GE(partsOfDepth(largeGpu(), halves(16, 1024, 8192)), 8);
  EXPECT_LT(partsOfDepth(largeGpu(32), halves(16, 1024, 8192)), 8);
  EXPECT_EQ(partsOfDepth(largeGpu(), halves(16, 1024, 512)), 1);
  EXPECT_EQ(partsOfDepth(largeGpu(), halves(2048, 2048, 8192)), 1);

  auto split = [](int64_t depth) {
    return scheduleSplit(largeGpu(), {SplitFacts::Kind::Product, 64 * 64, {depth}, 0, 64, 64, 16});
  };
  EXPECT_EQ(65536 % split(65536).value().partLength, 0);
  EXPECT_EQ(split(50257).value().partLength % 32, 0);
  EXPECT_FALSE(split(300));
}

TEST(GpuContraction, TuningChoosesAmongCandidatesThatFit) {
  Tuning tuning;
  Machine machine = largeGpu();
  machine.tuning = &tuning;
  BlockFacts facts = halves(4096, 4096, 4096);
  std::string usual = printSchedule(scheduleContraction(machine, facts, "kernel"));
  Tuning::Offer offer = tuning.offers.at("kernel");
  EXPECT_EQ(offer.candidates.front(), usual);
  EXPECT_GT(offer.candidates.size(), 6);

  for (const std::string &candidate : offer.candidates) {
    tuning.chosen[offer.key] = candidate;
    ContractionSchedule schedule = scheduleContraction(machine, facts, "kernel");
    EXPECT_EQ(printSchedule(schedule), candidate);
    const BlockSchedule &block = schedule.block;
    EXPECT_LE(block.slices * block.sliceBytes * (block.rows + block.columns),
              machine.sharedMemoryBytes);
  }
}

TEST(GpuNeighbours, FillAnAccessUnlessTheWorkIsLong) {
  EXPECT_EQ(mostNeighbours({2, 2}), 8);
  EXPECT_EQ(mostNeighbours({4, 4}), 4);
  EXPECT_EQ(mostNeighbours({1, 8}), 4);
  EXPECT_EQ(mostNeighbours({16, 16}), 1);
  EXPECT_EQ(mostNeighbours({.narrowestBytes = 4, .widestBytes = 4, .ops = 200}), 1);
  EXPECT_EQ(mostNeighbours({.narrowestBytes = 4, .widestBytes = 4, .branches = true}), 1);
}

} // namespace
} // namespace tegula::gpu
