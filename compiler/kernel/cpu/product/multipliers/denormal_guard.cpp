// The bf16 instructions take denormals as zeros, and Tegula keeps them. So the packing of both
// matrices looks out for a factor so small that a sum could be denormal. If the rows or the
// strip have one, they are multiplied in f32.
#include "compiler/kernel/cpu/product/multipliers/dot.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// The bits of 2^-56. A bf16 that is no smaller is a multiple of 2^-63, so a sum of products of
/// such is a multiple of the smallest normal f32.
constexpr int64_t kSmallestSafeBFloat = (127 - 56) << 7;
constexpr int64_t kMagnitudeMask = 0x7fff;

class DenormalGuard : public DotMultiplier {
public:
  DenormalGuard(ProductBlock &block, std::unique_ptr<Multiplier> fast)
      : DotMultiplier(block), fast_(std::move(fast)),
        smallest_(block.emitter.scratch(fast_->elementType(),
                                        block.space.constant(2 * block.schedule.registers.lanes))) {
  }

  void startBlock() override {
    forget(kOfRows);
    forget(kOfStrip);
  }

  /// Keeps the least magnitude, less one, so that a zero counts as the largest.
  Value read(const Contraction::Side &side, const Position &loops) override {
    Value bundles = DotMultiplier::read(side, loops);
    Value bits = bitsOf(bundles);
    bits = arith::AndIOp::create(builder_, bits, integerLike(bits, kMagnitudeMask));
    bits = arith::SubIOp::create(builder_, bits, integerLike(bits, 1));

    int64_t which = &side == &block_.product.left ? kOfRows : kOfStrip;
    Value least = arith::MinUIOp::create(builder_, bits, smallest(which));
    builder_.store(smallest_, block_.lanesOf(which), recast(least, elementType()));
    return bundles;
  }

  void multiply(const Strip &strip, LeftSource &left, RightSource &right) override {
    Value least = smallest(kOfRows);
    least = arith::MinUIOp::create(builder_, least, smallest(kOfStrip));
    forget(kOfStrip);
    Value areTiny = arith::CmpIOp::create(builder_, arith::CmpIPredicate::ult, least,
                                          integerLike(least, kSmallestSafeBFloat - 1));
    auto slowly = [&] {
      DotMultiplier::multiply(strip, left, right);
      return Values();
    };
    auto quickly = [&] {
      fast_->multiply(strip, left, right);
      return Values();
    };
    builder_.branch(vector::ReductionOp::create(builder_, vector::CombiningKind::OR, areTiny),
                    slowly, quickly);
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
  /// The two vectors of `smallest_`.
  static constexpr int64_t kOfRows = 0;
  static constexpr int64_t kOfStrip = 1;

  Value smallest(int64_t which) { return bitsOf(builder_.load(smallest_, block_.lanesOf(which))); }

  void forget(int64_t which) {
    builder_.store(smallest_, block_.lanesOf(which),
                   arith::ConstantIntOp::create(builder_, elementType(), -1));
  }

  Value bitsOf(Value bundles) { return recast(builder_.spread(bundles), builder_.getI16Type()); }

  Value widen(Value bundles, int64_t step) {
    int64_t width = instruction_.factorBits();
    Value bits = arith::ShRUIOp::create(builder_, bundles, integerLike(bundles, step * width));
    if (instruction_.bundleBits() > 32)
      bits = arith::TruncIOp::create(builder_, builder_.vectorOf(builder_.getI32Type()), bits);
    bits = arith::ShLIOp::create(builder_, bits, integerLike(bits, width));
    return arith::BitcastOp::create(builder_, builder_.vectorOf(builder_.getF32Type()), bits);
  }

  std::unique_ptr<Multiplier> fast_;
  Buffer smallest_;
};

} // namespace

std::unique_ptr<Multiplier> guardDenormals(ProductBlock &block, std::unique_ptr<Multiplier> fast) {
  return std::make_unique<DenormalGuard>(block, std::move(fast));
}

} // namespace tegula::cpu
