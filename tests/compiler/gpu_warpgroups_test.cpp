// The schedules of products and attention on Hopper. No code is generated.
#include "compiler/schedule/gpu/warpgroups.h"
#include "compiler/schedule/tuning.h"

#include <gtest/gtest.h>

namespace tegula::gpu {
namespace {

Machine hopper() {
  Machine machine;
  machine.device = Device::Cuda;
  machine.cores = 132;
  machine.sharedMemoryBytes = 227 << 10;
  machine.hasWarpgroupProducts = true;
  return machine;
}

BlockFacts halves(StaticSize rows, StaticSize columns, StaticSize depth, int64_t batches = 1) {
  return {batches, rows, columns, 4, Multiplier::Half, depth, 8};
}

WarpgroupSchedule scheduleOf(const BlockFacts &facts, const EpilogueFacts &epilogue = {{}, 2}) {
  return scheduleWarpgroups(hopper(), facts, epilogue, "kernel");
}

TEST(GpuWarpgroups, ALargeProduct) {
  WarpgroupSchedule schedule = scheduleOf(halves(4096, 4096, 4096));
  std::string text = printSchedule(schedule);
  EXPECT_EQ(text, "warpgroups rows=128 columns=256 stages=4 band=16 epilogue=4x8 registers=56x224");
  EXPECT_EQ(parseSchedule<WarpgroupSchedule>(text), schedule);
}

TEST(GpuWarpgroups, RegistersLimitBlocksAndEpilogues) {
  EXPECT_EQ(scheduleOf(halves(4096, 4096, 16384)).columns, 256);
  EXPECT_EQ(scheduleOf(halves(4096, 4096, 16385)).columns, 128);
  EXPECT_EQ(scheduleOf(halves(4096, 4096, std::nullopt)).columns, 128);
  EXPECT_EQ(scheduleOf(halves(4096, 4096, 64), {{}, 12}).runs, 2);
  EXPECT_EQ(scheduleOf(halves(4096, 4096, 64), {{}, 99}).runs, 1);
  EXPECT_EQ(scheduleOf(halves(4096, 4096, 64), {{.ops = 20, .costlyOps = 1}}).runs, 2);
  EXPECT_EQ(scheduleOf(halves(4096, 4096, 64), {{.branches = true}}).runs, 1);
}

TEST(GpuWarpgroups, EveryCandidateFitsAMultiprocessor) {
  Machine machine = hopper();
  Tuning tuning;
  machine.tuning = &tuning;
  scheduleWarpgroups(machine, halves(512, 512, 512), {}, "kernel");
  Tuning::Offer offer = tuning.offers.at("kernel");
  EXPECT_EQ(offer.candidates.size(), 5);
  EXPECT_TRUE(offer.candidates.front().starts_with("warpgroups rows=64 columns=64 "));

  for (const std::string &candidate : offer.candidates) {
    tuning.chosen[offer.key] = candidate;
    WarpgroupSchedule schedule = scheduleWarpgroups(machine, halves(512, 512, 512), {}, "kernel");
    EXPECT_EQ(printSchedule(schedule), candidate);
    EXPECT_LT(schedule.stages * schedule.stageBytes() + schedule.dealtBytes(), 227 << 10);
    EXPECT_LE(schedule.producerRegisters + 2 * schedule.consumerRegisters, 3 * 168);
  }
}

TEST(GpuWarpgroups, TilesOfAttention) {
  auto tileOf = [](int64_t batches, int64_t queries, int64_t head) {
    SoftmaxFacts facts{halves(queries, 4096, head, batches), halves(queries, head, 4096, batches)};
    facts.isMappable = true;
    SoftmaxSchedule schedule = scheduleWarpgroupWalk(hopper(), facts).value_or(SoftmaxSchedule());
    return std::to_string(schedule.queries) + "x" + std::to_string(schedule.keys);
  };
  EXPECT_EQ(tileOf(32, 4096, 128), "128x128");
  EXPECT_EQ(tileOf(32, 4096, 256), "128x64");
  EXPECT_EQ(tileOf(4, 512, 64), "64x128");
  EXPECT_EQ(tileOf(32, 32, 64), "0x0");
  EXPECT_EQ(tileOf(32, 4096, 264), "0x0");
}

} // namespace
} // namespace tegula::gpu
