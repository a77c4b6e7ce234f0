#include "compiler/kernel/cpu/product/multipliers/dot.h"

#include "compiler/ir/dialect/kernel_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::cpu {

Type DotMultiplier::elementType() const {
  return builder_.getIntegerType(instruction_.bundleBits());
}

Value DotMultiplier::read(const Contraction::Side &side, const Position &loops) {
  int64_t steps = instruction_.steps();
  Index step = loops[block_.plan.bundledLoop];
  auto readAt = [&](Index index) {
    Position moved = loops;
    moved[block_.plan.bundledLoop] = index;
    return narrow(FactorReader::read(side, moved));
  };

  // Where the lanes run along the depth, one longer vector already holds the bundles in order.
  Index start = exposeLanes(step) - builder_.lane() * steps;
  if (!builder_.mask() && !start.isVarying() &&
      llvm::count_if(loops, std::mem_fn(&Index::isVarying)) == 1) {
    int64_t lanes = builder_.width();
    builder_.setWidth(lanes * steps);
    Value factors = builder_.spread(readAt(start + builder_.lane()));
    builder_.setWidth(lanes);
    return recast(factors, elementType());
  }
  return join(
      llvm::map_to_vector(llvm::seq(steps), [&](int64_t later) { return readAt(step + later); }));
}

/// The bits of a factor, which undoes its extension.
Value DotMultiplier::narrow(Value factor) {
  Type bits = shapedLike(factor, builder_.getIntegerType(instruction_.factorBits()));
  if (instruction_.first == FactorType::Float16)
    return arith::BitcastOp::create(
        builder_, bits,
        arith::TruncFOp::create(builder_, shapedLike(factor, builder_.getF16Type()), factor));
  if (instruction_.first == FactorType::BFloat16) {
    factor = arith::BitcastOp::create(builder_, shapedLike(factor, builder_.getI32Type()), factor);
    factor =
        arith::ShRUIOp::create(builder_, factor, integerLike(factor, instruction_.factorBits()));
  }
  return arith::TruncIOp::create(builder_, bits, factor);
}

/// Joins neighbours into integers of twice the width, until one is left. The first is lowest.
Value DotMultiplier::join(ArrayRef<Value> factors) {
  if (factors.size() == 1)
    return factors.front();
  Value low = join(factors.take_front(factors.size() / 2));
  Value high = join(factors.drop_front(factors.size() / 2));
  unsigned bits = getElementTypeOrSelf(low).getIntOrFloatBitWidth();
  Type joined = builder_.getIntegerType(2 * bits);

  if (isVarying(low) || isVarying(high)) {
    SmallVector<int64_t> order;
    for (int64_t lane = 0; lane < builder_.width(); ++lane)
      order.append({lane, builder_.width() + lane});
    low = builder_.spread(low);
    return recast(vector::ShuffleOp::create(builder_, low, builder_.spread(high), order), joined);
  }
  high = arith::ExtUIOp::create(builder_, joined, high);
  high = arith::ShLIOp::create(builder_, high, integerLike(high, bits));
  return arith::OrIOp::create(builder_, arith::ExtUIOp::create(builder_, joined, low), high);
}

Value DotMultiplier::recast(Value vector, Type element) {
  auto type = cast<VectorType>(vector.getType());
  int64_t lanes =
      type.getNumElements() * type.getElementTypeBitWidth() / element.getIntOrFloatBitWidth();
  return builder_.createOrFold<vector::BitCastOp>(VectorType::get({lanes}, element), vector);
}

Value DotMultiplier::unbundle(Value bundles) {
  if (instruction_.first == FactorType::BFloat16)
    return recast(bundles, builder_.getBF16Type());
  if (instruction_.first == FactorType::Float16)
    return recast(bundles, builder_.getF16Type());
  return recast(bundles, builder_.getIntegerType(instruction_.factorBits()));
}

Value DotMultiplier::integerLike(Value model, int64_t number) {
  Value scalar = arith::ConstantIntOp::create(builder_, getElementTypeOrSelf(model), number);
  return isVarying(model) ? builder_.createOrFold<vector::BroadcastOp>(model.getType(), scalar)
                          : scalar;
}

Value DotMultiplier::call(Value sums, Value first, Value second, StringRef suffix) {
  return tg::IntrinsicOp::create(builder_, sums.getType(),
                                 std::string(instruction_.intrinsic) + suffix.str(),
                                 instruction_.feature, ValueRange{sums, first, second});
}

} // namespace tegula::cpu
