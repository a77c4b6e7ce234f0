#include "compiler/memory/extent.h"

#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <llvm/Support/MathExtras.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>

#include <algorithm>

using namespace mlir;

namespace tegula {
namespace {

/// Squaring a size again and again would otherwise give exponentially many factors.
constexpr int kMostMultiplications = 128;

/// The same product, of values that are neither constants nor products themselves.
std::optional<Extent> factorize(const Extent &extent) {
  Extent factors{.factor = extent.factor, .sizes = {}};
  SmallVector<Value> pending(extent.sizes.begin(), extent.sizes.end());
  int multiplications = 0;
  while (!pending.empty()) {
    Value size = pending.pop_back_val();
    if (auto product = size.getDefiningOp<arith::MulIOp>()) {
      if (++multiplications > kMostMultiplications)
        return std::nullopt;
      pending.append({product.getLhs(), product.getRhs()});
    } else if (std::optional<int64_t> constant = getConstantIntValue(size)) {
      if (llvm::MulOverflow(factors.factor, *constant, factors.factor))
        return std::nullopt;
    } else {
      factors.sizes.push_back(size);
    }
  }
  return factors;
}

} // namespace

std::optional<int64_t> staticFactorOf(RankedTensorType type) {
  return staticSizeBytes(type.clone(llvm::filter_to_vector(type.getShape(), ShapedType::isStatic)));
}

Value createSizeBytes(OpBuilder &builder, Location location, const Extent &extent) {
  if (extent.isStatic())
    return arith::ConstantIndexOp::create(builder, location, extent.factor);
  return tg::SizeProductOp::create(builder, location, builder.getIndexType(), extent.factor,
                                   extent.sizes);
}

bool areProvablyEqual(const Extent &left, const Extent &right) {
  std::optional<Extent> leftFactors = factorize(left);
  std::optional<Extent> rightFactors = factorize(right);
  return leftFactors && rightFactors && leftFactors->factor == rightFactors->factor &&
         std::ranges::is_permutation(leftFactors->sizes, rightFactors->sizes);
}

Value recomputeSize(OpBuilder &builder, Value size) {
  if (auto product = size.getDefiningOp<arith::MulIOp>()) {
    Value left = recomputeSize(builder, product.getLhs());
    Value right = recomputeSize(builder, product.getRhs());
    return arith::MulIOp::create(builder, size.getLoc(), left, right);
  }
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return arith::ConstantIndexOp::create(builder, size.getLoc(), *constant);
  return size;
}

} // namespace tegula
