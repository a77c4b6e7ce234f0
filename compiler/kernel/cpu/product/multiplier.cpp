#include "compiler/kernel/cpu/product/multiplier.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include <array>

using namespace mlir;

namespace tegula::cpu {
namespace {

std::unique_ptr<Multiplier> makeMultiplyAdd(ProductBlock &block) {
  return std::make_unique<RegisterMultiplier>(block);
}

/// In the order of MultiplierKind.
constexpr std::array kMakers = {makeMultiplyAdd, makeAlongDepth, makeBytecodeTile, makeGroupDot,
                                makeLaneDot,     makePairDot,    makeHalfDot,      makeMatrixDot};

} // namespace

std::unique_ptr<Multiplier> makeMultiplier(ProductBlock &block) {
  std::unique_ptr<Multiplier> made = kMakers[llvm::to_underlying(block.schedule.multiplier)](block);
  return block.schedule.guardsDenormals ? guardDenormals(block, std::move(made)) : std::move(made);
}

Value RegisterMultiplier::multiplyAdd(LeftFactor left, Value right, Value sums) {
  Value factor = left.spread(builder_);
  if (block_.plan.sumType.isInteger())
    return arith::AddIOp::create(builder_, sums, arith::MulIOp::create(builder_, factor, right));
  return vector::FMAOp::create(builder_, factor, right, sums);
}

Value LeftFactor::spread(VectorBuilder &builder) const {
  return lane ? pickLanes(builder, vector, *lane, 0, builder.width()) : vector;
}

Value pickLanes(VectorBuilder &builder, Value vector, int64_t first, int64_t stride,
                int64_t count) {
  auto lanes =
      llvm::map_to_vector(llvm::seq(count), [&](int64_t lane) { return first + lane * stride; });
  return vector::ShuffleOp::create(builder, vector, vector, lanes);
}

} // namespace tegula::cpu
