#include "compiler/kernel/cpu/product/multiplier.h"

#include "compiler/ir/dialect/kernel_ops.h"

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

Value recastLanes(VectorBuilder &builder, Value vector, Type element) {
  auto type = cast<VectorType>(vector.getType());
  int64_t lanes =
      type.getNumElements() * type.getElementTypeBitWidth() / element.getIntOrFloatBitWidth();
  return builder.createOrFold<vector::BitCastOp>(VectorType::get({lanes}, element), vector);
}

Value recastLanes(VectorBuilder &builder, Value vector, unsigned bits) {
  return recastLanes(builder, vector, builder.getIntegerType(bits));
}

// The fence costs no instruction, and is only for floats.
Value addInOrder(VectorBuilder &builder, Value sums, Value products, StringRef feature) {
  Value total = arith::AddIOp::create(builder, sums, products);
  total = recastLanes(builder, total, builder.getF32Type());
  total =
      tg::IntrinsicOp::create(builder, total.getType(), "llvm.arithmetic.fence", feature, total);
  return recastLanes(builder, total, cast<VectorType>(sums.getType()).getElementType());
}

Value pickLanes(VectorBuilder &builder, Value vector, int64_t first, int64_t stride,
                int64_t count) {
  auto lanes =
      llvm::map_to_vector(llvm::seq(count), [&](int64_t lane) { return first + lane * stride; });
  return vector::ShuffleOp::create(builder, vector, vector, lanes);
}

} // namespace tegula::cpu
