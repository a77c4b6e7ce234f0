// Instructions by which each lane of the sums takes the products of that lane's two bundles.
#include "compiler/kernel/cpu/product/multipliers/dot.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

class LaneDot : public DotMultiplier {
public:
  using DotMultiplier::DotMultiplier;

  Value multiplyAdd(LeftFactor left, Value right, Value sums) override {
    Value rows = unbundle(left.spread(builder_));
    Value columns = unbundle(right);
    // An instruction by lane takes the broadcast bundle as its last operand.
    bool isSymmetric = instruction_.first == instruction_.second;
    return dot_.swapsSides || isSymmetric ? call(sums, columns, rows) : call(sums, rows, columns);
  }
};

/// The same for pairs of 16 bits, in generic ops from which LLVM makes pmaddwd or vpdpwssd.
class PairDot : public DotMultiplier {
public:
  using DotMultiplier::DotMultiplier;

  Value multiplyAdd(LeftFactor left, Value right, Value sums) override {
    Value rows = unbundle(left.spread(builder_));
    Value columns = unbundle(right);
    Type wide = shapedLike(rows, builder_.getI32Type());
    rows = arith::ExtSIOp::create(builder_, wide, rows);
    columns = arith::ExtSIOp::create(builder_, wide, columns);

    Value products = arith::MulIOp::create(builder_, rows, columns);
    Value even = pickLanes(builder_, products, 0, 2, builder_.width());
    Value odd = pickLanes(builder_, products, 1, 2, builder_.width());
    return addInOrder(builder_, sums, arith::AddIOp::create(builder_, even, odd),
                      instruction_.feature);
  }
};

} // namespace

std::unique_ptr<Multiplier> makeLaneDot(ProductBlock &block) {
  return std::make_unique<LaneDot>(block);
}

std::unique_ptr<Multiplier> makePairDot(ProductBlock &block) {
  return std::make_unique<PairDot>(block);
}

} // namespace tegula::cpu
