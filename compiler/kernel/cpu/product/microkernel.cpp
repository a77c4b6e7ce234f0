// The loops of a multiplier whose sums stay in registers.
#include "compiler/ir/dialect/formula.h"
#include "compiler/kernel/cpu/product/multiplier.h"
#include "compiler/kernel/cpu/product/prefetcher.h"
#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// Computes the sums of one register tile over one block of depth.
struct Microkernel {
  Values multiply(ArrayRef<Index> rows) {
    Values sums = multiplyRuns(rows);
    if (!right.whole())
      return sums;

    // A sum may overflow before it is scaled. It is then got again as the program has it. The
    // others stay, since which of them share a register tile depends on the threads.
    formula::Builder formulas(builder.getLoc(), builder);
    formula::Term all(formulas, sums.front());
    for (Value sum : llvm::drop_begin(sums))
      all = all + all.with(sum);
    auto redo = [&] {
      Microkernel exact{block, multiplier, strip, left, *right.whole(), prefetcher};
      Values mended = exact.multiplyRuns(rows);
      formula::Builder inside(builder.getLoc(), builder);
      for (auto [again, sum] : llvm::zip_equal(mended, sums)) {
        formula::Term first(inside, sum);
        again = select(isFinite(first), first, first.with(again)).value();
      }
      return mended;
    };
    return builder.branch(anyLane(!isFinite(all)).value(), redo, [&] { return sums; });
  }

  SumLoop loopOver(ValueRange sums) const {
    Type type = dyn_cast<FloatType>(block.plan.sumType);
    return {builder, SmallVector<Type>(sums.size(), type), kProductBlockTerms};
  }

  Values multiplyRuns(ArrayRef<Index> rows) {
    Values zeros(rows.size() * strip.vectors, builder.zero(builder.vectorOf(block.plan.sumType)));
    SumLoop runs = loopOver(zeros);
    int64_t terms = right.whole() ? 1 : runs.termsOf(block.steps.count, 1);
    return runs.run(block.runs.count, terms, zeros, [&](Index run, ValueRange before) {
      auto doRun = [&](ArrayRef<Index> someRows, const Values &sums) {
        return multiplyRun(someRows, run, sums);
      };
      if (!right.whole())
        return multiplier.aroundRun(rows, before, doRun);

      Values after = multiplier.aroundRun(rows, zeros, doRun);
      for (int64_t vector = 0; vector < strip.vectors; ++vector) {
        Value scale = builder.spread(right.scale(strip, vector, run));
        for (int64_t number = vector; number < std::ssize(after); number += strip.vectors)
          after[number] = vector::FMAOp::create(builder, after[number], scale, before[number]);
      }
      return after;
    });
  }

  Values multiplyRun(ArrayRef<Index> rows, Index run, const Values &sums) {
    int64_t unroll = block.schedule.stepUnroll;
    Index rounds = floorDiv(block.steps.count, unroll);
    auto doRound = [&](Index round, ValueRange before) {
      prefetcher.requestRight(run, round);
      return multiplyRound(rows, {run, round * unroll}, unroll, before);
    };
    Values most = loopOver(sums).run(rounds, unroll, sums, doRound);
    if (mod(block.plan.runLength, unroll).is(0))
      return most;
    return builder.loop(mod(block.steps.count, unroll), most, [&](Index step, ValueRange before) {
      return multiplyRound(rows, {run, rounds * unroll + step}, 1, before);
    });
  }

  Values multiplyRound(ArrayRef<Index> rows, Depth first, int64_t steps, Values sums) {
    int64_t lanes = builder.width();
    LeftLanes use = block.schedule.leftLanes;
    Values held(rows.size());

    for (int64_t step = 0; step < steps; ++step) {
      Depth depth{first.run, first.step + step};
      multiplyStep(depth, sums, [&](int64_t row) -> LeftFactor {
        if (use == LeftLanes::Rows) {
          if (row % lanes == 0)
            held.front() = left.element(rows[row] + builder.lane(), depth);
          return {held.front(), row % lanes};
        }
        if (use == LeftLanes::One || steps % lanes != 0)
          return {builder.spread(left.element(rows[row], depth))};
        if (step % lanes == 0)
          held[row] =
              builder.spread(left.element(rows[row], {depth.run, depth.step + builder.lane()}));
        return {held[row], step % lanes};
      });
    }
    return sums;
  }

  /// `factorOf` is asked once for each row, in order.
  void multiplyStep(Depth depth, Values &sums, function_ref<LeftFactor(int64_t row)> factorOf) {
    Values rights(strip.vectors);
    SmallVector<LeftFactor> lefts(sums.size() / strip.vectors);
    auto update = [&](size_t row, size_t vector) {
      if (!rights[vector])
        rights[vector] = builder.spread(right.vector(strip, static_cast<int64_t>(vector), depth));
      if (!lefts[row].vector)
        lefts[row] = factorOf(static_cast<int64_t>(row));
      Value &sum = sums[row * rights.size() + vector];
      sum = multiplier.multiplyAdd(lefts[row], rights[vector], sum);
    };

    // The smaller side is held in registers while the other passes through one.
    for (size_t number = 0; number < sums.size(); ++number) {
      if (lefts.size() >= rights.size())
        update(number / rights.size(), number % rights.size());
      else
        update(number % lefts.size(), number / lefts.size());
    }
  }

  ProductBlock &block;
  RegisterMultiplier &multiplier;
  const Strip &strip;
  LeftSource &left;
  RightSource &right;
  Prefetcher &prefetcher;
  VectorBuilder &builder = block.builder;
};

/// Summing each block of the depth by itself keeps the rounding error of a long sum small.
void addToSums(ProductBlock &block, ArrayRef<Index> places, Values sums) {
  VectorBuilder &builder = block.builder;
  sums = builder.whenAny(block.depthBlock, sums, [&] {
    Values totals;
    for (auto [place, sum] : llvm::zip_equal(places, sums)) {
      Value earlier = builder.load(block.sums.buffer, place);
      totals.push_back(block.plan.sumType.isInteger()
                           ? Value(arith::AddIOp::create(builder, earlier, sum))
                           : Value(arith::AddFOp::create(builder, earlier, sum)));
    }
    return totals;
  });
  for (auto [place, sum] : llvm::zip_equal(places, sums))
    builder.store(block.sums.buffer, place, sum);
}

/// Whether tiles of the full height and tiles that are one row shorter can cover every block.
bool areBlocksCovered(const ProductBlock &block) {
  int64_t height = block.schedule.registers.rows;
  auto covers = [&](int64_t rows) {
    return llvm::divideCeilSigned(rows, height) * (height - 1) <= rows;
  };
  std::optional<int64_t> size = block.rows.size.constant();
  return size && covers(block.schedule.blockRows) && covers(*size % block.schedule.blockRows);
}

} // namespace

void multiplyRegisterTile(ProductBlock &block, const Strip &strip, const TileRows &tile,
                          TileSums sumsOf) {
  Prefetcher prefetcher(block, strip, tile.number);
  prefetcher.requestEpilogue(tile.first, tile.height);

  Position rows;
  Position places;
  for (int64_t row = 0; row < tile.height; ++row) {
    Index own = tile.first + row;
    rows.push_back(tile.mayOverhang ? min(own, block.rows.count - 1) : own);
    for (int64_t vector = 0; vector < strip.vectors; ++vector)
      places.push_back(own * block.sums.rowStride + strip.first + block.lanesOf(vector));
  }
  addToSums(block, places, sumsOf(rows, prefetcher));
}

void forEachRegisterTile(ProductBlock &block, const Strip &strip, TileSums sumsOf) {
  Index count = block.rows.count;
  int64_t height = block.schedule.registers.rows;
  Index tiles = ceilDiv(count, height);
  bool isEven = mod(block.rows.size, height).is(0) && block.schedule.blockRows % height == 0;
  Index tall = isEven ? tiles : max(count - tiles * (height - 1), 0);
  block.builder.loop(tall, [&](Index tile) {
    multiplyRegisterTile(block, strip, {tile, tile * height, height}, sumsOf);
  });
  block.builder.loop(tiles - tall, [&](Index tile) {
    bool mayOverhang = !areBlocksCovered(block) && !(count - tall - tiles * (height - 1)).is(0);
    multiplyRegisterTile(
        block, strip, {tall + tile, tall * height + tile * (height - 1), height - 1, mayOverhang},
        sumsOf);
  });
}

void RegisterMultiplier::multiply(const Strip &strip, LeftSource &left, RightSource &right) {
  forEachRegisterTile(block_, strip, [&](ArrayRef<Index> rows, Prefetcher &prefetcher) {
    return Microkernel{block_, *this, strip, left, right, prefetcher}.multiply(rows);
  });
}

} // namespace tegula::cpu
