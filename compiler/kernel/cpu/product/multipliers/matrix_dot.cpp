// Arm's matrix instructions multiply two rows by two columns, each a bundle of 64 bits, which gives
// all four lanes of a vector of sums. So during a run, the two vectors of a pair of rows are two
// squares, and the lanes of a left factor are four rows.
#include "compiler/kernel/cpu/product/multipliers/dot.h"

#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include <array>

using namespace mlir;

namespace tegula::cpu {
namespace {

class MatrixDot : public DotMultiplier {
public:
  using DotMultiplier::DotMultiplier;

  Value multiplyAdd(LeftFactor left, Value right, Value sums) override {
    int64_t lane = left.lane.value_or(0);
    Value rows = unbundle(pickLanes(builder_, left.vector, lane & 2, 1, 2));
    Value columns = unbundle(pickLanes(builder_, right, 2 * (lane & 1), 1, 2));
    return dot_.swapsSides ? call(sums, columns, rows) : call(sums, rows, columns);
  }

  Values aroundRun(ArrayRef<Index> rows, const Values &before, Run run) override {
    size_t vectors = before.size() / rows.size();
    Position evenRows(rows);
    Values sums = before;
    if (rows.size() % 2 != 0) {
      evenRows.push_back(rows.back());
      sums.append(vectors, builder_.zero(sums.front().getType()));
    }

    // With the sides swapped, a square comes out transposed.
    constexpr Order kPlain = {0, 1, 4, 5, 2, 3, 6, 7};
    regroup(sums, vectors, dot_.swapsSides ? Order{0, 4, 1, 5, 2, 6, 3, 7} : kPlain);
    sums = run(evenRows, sums);
    regroup(sums, vectors, dot_.swapsSides ? Order{0, 2, 4, 6, 1, 3, 5, 7} : kPlain);
    sums.truncate(before.size());
    return sums;
  }

private:
  using Order = std::array<int64_t, 8>;

  /// Shuffles each vector of an even row with the one below it.
  void regroup(Values &sums, size_t vectors, const Order &order) {
    for (size_t first = 0; first < sums.size(); first += 2 * vectors) {
      for (size_t upper = first; upper < first + vectors; ++upper) {
        Value top = sums[upper];
        Value &bottom = sums[upper + vectors];
        sums[upper] =
            vector::ShuffleOp::create(builder_, top, bottom, ArrayRef(order).take_front(4));
        bottom = vector::ShuffleOp::create(builder_, top, bottom, ArrayRef(order).take_back(4));
      }
    }
  }
};

} // namespace

std::unique_ptr<Multiplier> makeMatrixDot(ProductBlock &block) {
  return std::make_unique<MatrixDot>(block);
}

} // namespace tegula::cpu
