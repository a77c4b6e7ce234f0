#include "compiler/ir/index/index.h"

#include <gtest/gtest.h>
#include <random>

namespace tegula {
namespace {

class IndexTest : public testing::Test {
protected:
  Index number(int64_t value) { return space_.constant(value); }
  Index below(int64_t limit) { return space_.counter(number(limit)); }

  IndexSpace space_;
};

TEST_F(IndexTest, EqualPolynomialsAreOneIndex) {
  Index i = below(10);
  Index j = below(10);
  EXPECT_EQ((i + j) * (i - j), i * i - j * j);
  EXPECT_TRUE((i + 3 - i).is(3));
  EXPECT_NE(i, j);
}

TEST_F(IndexTest, RangesCancelADivision) {
  Index row = below(128);
  Index column = below(64);
  EXPECT_EQ(floorDiv(row * 64 + column, 64), row);
  EXPECT_EQ(mod(row * 64 + column, 64), column);
  EXPECT_FALSE(floorDiv(row * 64 + column + 1, 64).isPolynomial());
}

TEST_F(IndexTest, AnAlignedVectorStaysContiguousThroughAReshape) {
  Index lane = space_.lane(8);
  Position position = delinearize(below(96) * 8 + lane, {number(12), number(64)});
  EXPECT_FALSE(position[0].isVarying());
  EXPECT_TRUE(position[1].strideAlong(lane).is(1));
}

TEST_F(IndexTest, AVectorThatStraddlesRowsDoesNot) {
  Index lane = space_.lane(8);
  EXPECT_FALSE(mod(below(96) * 8 + lane, 12).strideAlong(lane));
}

TEST_F(IndexTest, LinearizeUndoesDelinearize) {
  Position sizes{number(3), number(5), number(7)};
  Index offset = below(105);
  EXPECT_EQ(linearize(space_, delinearize(offset, sizes), sizes), offset);
}

TEST_F(IndexTest, APromisedBoundCoversAMaskedTail) {
  Index row = below(4);
  Index column = bounded(below(7) * 8 + space_.lane(8), number(50));
  EXPECT_EQ(floorDiv(row * 50 + column, 50), row);
}

TEST_F(IndexTest, ABlockThatAlwaysFitsNeedsNoMinimum) {
  EXPECT_TRUE(min(number(96) - below(3) * 32, 32).is(32));
  EXPECT_FALSE(min(number(95) - below(3) * 32, 32).constant());
}

// Substituting numbers evaluates a simplified expression, and plain arithmetic is the reference.
TEST_F(IndexTest, SimplificationKeepsTheValue) {
  std::mt19937 random(7);
  auto upTo = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };

  for (int round = 0; round < 400; ++round) {
    Position variables;
    Position numbers;
    llvm::SmallVector<std::pair<Index, int64_t>> pool;
    for (int count = 0; count < 3; ++count) {
      int64_t limit = 2 + upTo(15);
      variables.push_back(below(limit));
      numbers.push_back(number(upTo(limit)));
      pool.emplace_back(variables.back(), *numbers.back().constant());
    }

    for (int step = 0; step < 8; ++step) {
      auto [left, a] = pool[upTo(static_cast<int64_t>(pool.size()))];
      auto [right, b] = pool[upTo(static_cast<int64_t>(pool.size()))];
      int64_t factor = std::array{-8, -1, 2, 3, 4, 8, 12, 16}[upTo(8)];
      int64_t divisor = std::array{2, 3, 4, 8, 12, 16, 24, 64}[upTo(8)];
      int64_t shift = upTo(9) - 4;
      Index sum = left * factor + right + shift;
      int64_t value = a * factor + b + shift;
      int64_t quotient = llvm::divideFloorSigned(value, divisor);

      pool.emplace_back(floorDiv(sum, divisor), quotient);
      pool.emplace_back(mod(sum, divisor), value - quotient * divisor);
      pool.emplace_back(min(sum, divisor), std::min(value, divisor));
      ASSERT_TRUE(value >= 0 || !sum.isNonNegative());
    }
    for (auto [index, value] : pool)
      ASSERT_EQ(substitute(index, variables, numbers).front().constant(), value);
  }
}

} // namespace
} // namespace tegula
