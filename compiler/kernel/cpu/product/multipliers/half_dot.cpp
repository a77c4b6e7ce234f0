// Arm's `fmlal` and `fmlal2` each widen and multiply one half of a vector of f16. So the right
// vector has all first factors of its bundles, and then all second ones.
#include "compiler/kernel/cpu/product/multipliers/dot.h"

#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

class HalfDot : public DotMultiplier {
public:
  using DotMultiplier::DotMultiplier;

  Value arrange(Value columns) override {
    int64_t lanes = builder_.width();
    Value factors = recast(builder_.spread(columns), builder_.getI16Type());
    auto order = llvm::map_to_vector(
        llvm::seq(2 * lanes), [&](int64_t lane) { return 2 * (lane % lanes) + lane / lanes; });
    return recast(vector::ShuffleOp::create(builder_, factors, factors, order), elementType());
  }

  Value multiplyAdd(LeftFactor left, Value right, Value sums) override {
    Value rows = unbundle(left.vector);
    Value columns = unbundle(right);
    int64_t first = 2 * left.lane.value_or(0);
    sums = call(sums, columns, pickLanes(builder_, rows, first, 0, 2 * builder_.width()));
    return call(sums, columns, pickLanes(builder_, rows, first + 1, 0, 2 * builder_.width()), "2");
  }
};

} // namespace

std::unique_ptr<Multiplier> makeHalfDot(ProductBlock &block) {
  return std::make_unique<HalfDot>(block);
}

} // namespace tegula::cpu
