#include "compiler/kernel/cpu/contraction_schedule.h"

#include <gtest/gtest.h>

namespace tegula::cpu {
namespace {

Machine machine(int64_t vectorBytes, int64_t vectorRegisters) {
  Machine machine;
  machine.vectorBytes = vectorBytes;
  machine.vectorRegisters = vectorRegisters;
  return machine;
}

TEST(RegisterTile, LargeProductsGetTheGeneralShape) {
  EXPECT_EQ(chooseRegisterTile(machine(32, 16), 4, 600, 768), (RegisterTile{6, 2, 8}));
  EXPECT_EQ(chooseRegisterTile(machine(64, 32), 4, 600, 768), (RegisterTile{12, 2, 16}));
  EXPECT_EQ(chooseRegisterTile(machine(32, 16), 8, {}, {}), (RegisterTile{6, 2, 4}));
}

TEST(RegisterTile, NarrowProductsAreNotPadded) {
  Machine avx2 = machine(32, 16);
  EXPECT_EQ(chooseRegisterTile(avx2, 4, 1, 768), (RegisterTile{1, 8, 8}));
  EXPECT_EQ(chooseRegisterTile(avx2, 4, 1, 17), (RegisterTile{1, 3, 8}));
  EXPECT_EQ(chooseRegisterTile(avx2, 4, 8, 768), (RegisterTile{4, 2, 8}));
  EXPECT_EQ(chooseRegisterTile(avx2, 4, 100, 3), (RegisterTile{10, 1, 8}));
}

void expectSound(const Machine &machine, const ContractionShape &shape) {
  ContractionSchedule schedule = scheduleContraction(machine, shape);
  auto [rows, vectors, lanes] = schedule.registers;
  EXPECT_LE(rows * vectors + std::min(rows, vectors) + 1, machine.vectorRegisters);
  EXPECT_EQ(schedule.blockRows % rows, 0);
  EXPECT_EQ(schedule.blockColumns % schedule.registers.columns(), 0);
  EXPECT_EQ(schedule.blockSteps % lanes, 0);
  EXPECT_EQ(std::min(schedule.blockSteps, shape.runLength.value_or(1)) % schedule.stepUnroll, 0);
  EXPECT_EQ(shape.runLength.value_or(1) % schedule.stepUnroll, 0);
  EXPECT_GT(schedule.blockRows * schedule.blockColumns * schedule.blockSteps, 0);
}

TEST(ContractionSchedule, BlocksAreWholeTilesThatFitTheRegisters) {
  const std::vector<std::optional<int64_t>> sizes = {{}, 0, 1, 2, 3, 5, 7, 13, 64, 129, 768, 50257};
  for (const Machine &machine : {machine(16, 16), machine(32, 16), machine(64, 32)})
    for (int64_t sumBytes : {1, 4, 8})
      for (auto rows : sizes)
        for (auto columns : sizes)
          for (auto depth : sizes)
            for (int64_t stride : {3072, 4096})
              expectSound(machine, {1, rows, columns, 3, depth, sumBytes, false, stride});
}

TEST(ContractionSchedule, RowsThatShareACacheSetGetShorterTiles) {
  auto heightAt = [](const Machine &machine, int64_t depth) {
    return scheduleContraction(machine, {1, 384, 768, 1, depth, 4, true, 4 * depth}).registers.rows;
  };
  EXPECT_EQ(heightAt(machine(64, 32), 768), 12);
  EXPECT_EQ(heightAt(machine(64, 32), 1024), 7);
  EXPECT_EQ(heightAt(machine(64, 32), 3072), 7);
  EXPECT_EQ(heightAt(machine(32, 16), 3072), 6);
}

TEST(ContractionSchedule, ALargeProductHasTilesForEveryCore) {
  ContractionSchedule schedule = scheduleContraction(machine(32, 16), {1, 128, 768, 1, 768, 4});
  EXPECT_GE(768 / schedule.blockColumns, 8);
}

TEST(ContractionSchedule, SmallWeightsLeaveEachCoreItsRows) {
  ContractionSchedule light = scheduleContraction(machine(64, 32), {1, 196, 384, 1, 64, 4, true});
  EXPECT_TRUE(light.isByRows);
  EXPECT_EQ(light.blockRows, 25);
  EXPECT_FALSE(scheduleContraction(machine(64, 32), {1, 128, 768, 1, 768, 4, true}).isByRows);
  EXPECT_FALSE(scheduleContraction(machine(64, 32), {1, 196, 384, 1, 64, 4, false}).isByRows);
}

} // namespace
} // namespace tegula::cpu
