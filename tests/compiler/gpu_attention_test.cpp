// The schedules of a GPU's running softmax. No code is generated.
#include "compiler/schedule/gpu/attention.h"

#include <gtest/gtest.h>

namespace tegula::gpu {
namespace {

constexpr StaticSize kDynamic;

Machine anyGpu() {
  Machine machine;
  machine.device = Device::Vulkan;
  machine.subgroupLanes = 8;
  machine.sharedMemoryBytes = 32 << 10;
  machine.driverUnrolls = true;
  return machine;
}

Machine largeGpu() {
  Machine machine;
  machine.device = Device::Cuda;
  machine.cores = 108;
  machine.subgroupLanes = 32;
  machine.sharedMemoryBytes = 99 << 10;
  machine.hasTensorCores = true;
  return machine;
}

SoftmaxFacts halves(StaticSize batches, StaticSize queries, StaticSize keys, int64_t features) {
  return {{batches, queries, keys, 4, Multiplier::Half, features},
          {batches, queries, features, 4, Multiplier::Half, keys},
          /*keyBytes=*/2};
}

SoftmaxFacts singles(StaticSize batches, StaticSize queries, StaticSize keys, int64_t features) {
  SoftmaxFacts facts = halves(batches, queries, keys, features);
  facts.scoring.multiplier = facts.mixing.multiplier = Multiplier::Tf32;
  facts.keyBytes = 4;
  return facts;
}

void expectText(const SoftmaxSchedule &schedule, const std::string &text) {
  EXPECT_EQ(printSchedule(schedule), text);
}

TEST(GpuAttention, WarpsTakeTwoFragmentsOfQueriesOnlyIfEachCoreStillGetsATile) {
  expectText(scheduleSoftmax(largeGpu(), halves(64, 2048, 2048, 64)),
             "softmax walk=fragments threads=128 queries=128 keys=64 key_parts=1x1 "
             "multiplier=half stages=1");
  expectText(scheduleSoftmax(largeGpu(), halves(12, 512, 512, 64)),
             "softmax walk=fragments threads=128 queries=64 keys=64 key_parts=1x1 "
             "multiplier=half stages=1 keeps_queries");
  EXPECT_EQ(scheduleSoftmax(largeGpu(), halves(12, 20, 512, 64)).threads, 64);
}

TEST(GpuAttention, WideHeadsAndHeavyLogitsLeaveRegistersFree) {
  auto shapeOf = [](int64_t features, bool isHeavy) {
    SoftmaxFacts facts = halves(64, 2048, 2048, features);
    facts.callsMath = isHeavy;
    SoftmaxSchedule schedule = scheduleSoftmax(largeGpu(), facts);
    return std::pair(schedule.queries, schedule.keys);
  };
  using Shape = std::pair<int64_t, int64_t>;
  EXPECT_EQ(shapeOf(128, false), Shape(128, 32));
  EXPECT_EQ(shapeOf(128, true), Shape(64, 64));
  EXPECT_EQ(shapeOf(256, false), Shape(64, 32));
  EXPECT_EQ(shapeOf(256, true), Shape(64, 16));
}

TEST(GpuAttention, EachLoadOfAScoreTakesARegister) {
  SoftmaxFacts facts = halves(64, 2048, 2048, 128);
  EXPECT_TRUE(scheduleSoftmax(largeGpu(), facts).recomputesAddresses);
  facts.logitLoads = 1;
  EXPECT_FALSE(scheduleSoftmax(largeGpu(), facts).recomputesAddresses);
  EXPECT_EQ(scheduleSoftmax(largeGpu(), facts).keys, 64);
  facts.logitLoads = 2;
  EXPECT_EQ(scheduleSoftmax(largeGpu(), facts).keys, 32);
}

TEST(GpuAttention, SinglesAreNotNarrowedUnasked) {
  Machine machine = largeGpu();
  EXPECT_EQ(scheduleSoftmax(machine, singles(12, 512, 512, 64)).walk, Walk::Blocks);
  machine.precision.allowsTf32 = true;
  EXPECT_EQ(scheduleSoftmax(machine, singles(12, 512, 512, 64)).multiplier, Multiplier::Tf32);
  EXPECT_EQ(scheduleSoftmax(machine, singles(12, 4, 512, 64)).walk, Walk::Teams);
}

TEST(GpuAttention, FewQueriesStreamTheirKeys) {
  SoftmaxFacts facts = halves(8, 4, kDynamic, 128);
  facts.keyParts = 64;
  expectText(scheduleSoftmax(largeGpu(), facts),
             "softmax walk=fragments threads=32 queries=16 keys=32 key_parts=64x4 "
             "multiplier=half stages=2 keeps_queries");
  expectText(scheduleSoftmax(anyGpu(), facts),
             "softmax walk=teams threads=128 queries=2 keys=32 key_parts=64x4 members=8 "
             "neighbours=8");
  EXPECT_EQ(scheduleMerging(largeGpu(), facts).queries, 1);

  facts.isStored = false;
  expectText(scheduleSoftmax(largeGpu(), facts),
             "softmax walk=teams threads=128 queries=4 keys=32 key_parts=64x4 members=16 "
             "neighbours=8");
}

TEST(GpuAttention, KeysAreCutIntoPartsWhileCoresAreIdle) {
  EXPECT_EQ(partsOfKeys(largeGpu(), 8, 4, kDynamic), 64);
  EXPECT_EQ(partsOfKeys(largeGpu(), 8, 4, 1024), 8);
  EXPECT_EQ(partsOfKeys(largeGpu(), 8, 4, 200), 1);
  EXPECT_EQ(partsOfKeys(largeGpu(), 256, 4, kDynamic), 3);
  EXPECT_EQ(partsOfKeys(largeGpu(), 1024, 4, kDynamic), 1);
  EXPECT_EQ(partsOfKeys(largeGpu(), 8, 128, 65536), 6);
  EXPECT_EQ(partsOfKeys(largeGpu(), 8, 128, kDynamic), 1);
  EXPECT_EQ(partsOfKeys(largeGpu(), 8, kDynamic, 65536), 1);
  EXPECT_EQ(partsOfKeys(largeGpu(), 0, 4, 65536), 1);
}

TEST(GpuAttention, HiddenKeysAreSkippedWhereThatCanPay) {
  auto waysOf = [](int64_t queries, StaticSize keys, MaskFacts mask) {
    SoftmaxFacts facts = halves(12, queries, keys, 64);
    facts.mask = mask;
    SoftmaxSchedule schedule = scheduleSoftmax(largeGpu(), facts);
    return std::pair(schedule.skipsByBounds, schedule.skipsByValues);
  };
  EXPECT_EQ(waysOf(512, 512, {.hasBounds = true}), std::pair(true, false));
  EXPECT_EQ(waysOf(512, kDynamic, {.hasValues = true}), std::pair(false, true));
  EXPECT_EQ(waysOf(512, 512, {true, true, true}), std::pair(true, true));
  EXPECT_EQ(waysOf(4, 512, {true, true, true}), std::pair(false, false));
  EXPECT_EQ(waysOf(512, 128, {.hasBounds = true}), std::pair(false, false));
}

} // namespace
} // namespace tegula::gpu
