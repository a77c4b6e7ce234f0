// The bf16 instructions take denormals as zeros, and Tegula keeps them. So the rows and each strip
// are searched for their smallest factors. If a sum of products of those could be denormal, they
// are multiplied in f32.
#include "compiler/ir/dialect/formula.h"
#include "compiler/kernel/cpu/product/multipliers/dot.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

constexpr int64_t kMagnitudeMask = 0x7fff;
constexpr int64_t kFractionBits = 7;
/// A bf16 is a multiple of 2^-7 of its power of two. If two biased exponents add up to this, a sum
/// of products is a multiple of the smallest normal f32.
constexpr int64_t kLeastExponents = 2 * (127 + kFractionBits) - 126;

class DenormalGuard : public DotMultiplier {
public:
  DenormalGuard(ProductBlock &block, std::unique_ptr<Multiplier> fast)
      : DotMultiplier(block), fast_(std::move(fast)) {}

  void startBlock(LeftSource &left) override {
    bool isByStep = block_.schedule.left == LeftSourceKind::PackedByStep;
    Span rows{block_.zero(), block_.rows.count, block_.rows.count};
    ofRows_ = leastExponent(
        isByStep ? block_.steps.count : rows.count, [&](Index run, Index outer, ValueRange before) {
          auto visit = [&](Index inner, int64_t, Values &least) {
            see(isByStep ? left.element(inner, {run, outer})
                         : left.element(outer, {run, inner - block_.steps.begin}),
                least.front());
          };
          return builder_.vectorLoop(isByStep ? rows : block_.steps, 1, before, visit);
        });
  }

  void multiply(const Strip &strip, LeftSource &left, RightSource &right) override {
    Value ofStrip = leastExponent(block_.steps.count, [&](Index run, Index step, Values least) {
      for (int64_t vector = 0; vector < strip.vectors; ++vector)
        see(right.vector(strip, vector, {run, step}), least.front());
      return least;
    });
    formula::Builder formulas(builder_.getLoc(), builder_);
    formula::Term rows(formulas, ofRows_);
    formula::Term columns(formulas, ofStrip);
    Value areTiny = ((rows == 0) | (columns == 0) | (rows + columns < kLeastExponents)).value();

    auto slowly = [&] {
      DotMultiplier::multiply(strip, left, right);
      return Values();
    };
    auto quickly = [&] {
      fast_->multiply(strip, left, right);
      return Values();
    };
    builder_.branch(areTiny, slowly, quickly);
  }

  /// The slow way: one factor of the bundles at a time, in f32.
  Value multiplyAdd(LeftFactor left, Value right, Value sums) override {
    Value row = left.spread(builder_);
    for (int64_t step = 0; step < instruction_.steps(); ++step) {
      Value factor = widen(row, step);
      sums = vector::FMAOp::create(builder_, factor, widen(right, step), sums);
    }
    return sums;
  }

private:
  /// Keeps the least magnitude, less one, so that a zero counts as the largest.
  void see(Value bundles, Value &least) {
    Value bits = recast(builder_.spread(bundles), builder_.getI16Type());
    bits = arith::AndIOp::create(builder_, bits, integerLike(bits, kMagnitudeMask));
    bits = arith::SubIOp::create(builder_, bits, integerLike(bits, 1));
    least = arith::MinUIOp::create(builder_, bits, least);
  }

  /// Of the factors that `visit` sees, in `count` rounds for each run.
  Value leastExponent(Index count, function_ref<Values(Index run, Index, ValueRange)> visit) {
    Value none = recast(builder_.spread(arith::ConstantIntOp::create(builder_, elementType(), -1)),
                        builder_.getI16Type());
    Values lanes = builder_.loop(block_.runs.count, none, [&](Index run, ValueRange before) {
      return builder_.loop(count, before,
                           [&](Index round, ValueRange least) { return visit(run, round, least); });
    });
    Value least = vector::ReductionOp::create(builder_, vector::CombiningKind::MINUI, lanes[0]);
    return arith::ShRUIOp::create(builder_, least, integerLike(least, kFractionBits));
  }

  Value widen(Value bundles, int64_t step) {
    int64_t width = instruction_.factorBits();
    Value bits = arith::ShRUIOp::create(builder_, bundles, integerLike(bundles, step * width));
    if (instruction_.bundleBits() > 32)
      bits = arith::TruncIOp::create(builder_, builder_.vectorOf(builder_.getI32Type()), bits);
    bits = arith::ShLIOp::create(builder_, bits, integerLike(bits, width));
    return arith::BitcastOp::create(builder_, builder_.vectorOf(builder_.getF32Type()), bits);
  }

  std::unique_ptr<Multiplier> fast_;
  Value ofRows_;
};

} // namespace

std::unique_ptr<Multiplier> guardDenormals(ProductBlock &block, std::unique_ptr<Multiplier> fast) {
  return std::make_unique<DenormalGuard>(block, std::move(fast));
}

} // namespace tegula::cpu
