#include "compiler/ir/analysis/factor_types.h"

#include "compiler/ir/index/views.h"

#include <llvm/IR/ConstantRange.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

using llvm::ConstantRange;

/// Enough to get past a zero point, a conversion and a few views.
constexpr int kLongestSearch = 8;

/// The scalar or the tensor whose elements those of `value` are, or null.
Value sourceOf(Value value) {
  if (OpOperand *operand = operandOf(value))
    return cast<linalg::GenericOp>(operand->getOwner()).isDpsInput(operand) ? operand->get()
                                                                            : nullptr;
  if (Value yielded = yieldedFor(value))
    return yielded;
  OpOperand *viewed = viewedOperand(value);
  return viewed ? viewed->get() : nullptr;
}

/// What an integer, or any element of a tensor, can be.
ConstantRange rangeOf(Value value, int budget = kLongestSearch) {
  unsigned width = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return {number};
  if (Value source = sourceOf(value); source && budget > 0)
    return rangeOf(source, budget - 1);

  Operation *op = value.getDefiningOp();
  auto operand = [&](unsigned number) {
    return rangeOf(op->getOperand(number), std::max(budget - 1, 0));
  };
  if (isa_and_present<arith::ExtSIOp>(op))
    return operand(0).signExtend(width);
  if (isa_and_present<arith::ExtUIOp>(op))
    return operand(0).zeroExtend(width);
  if (budget > 0 && isa_and_present<arith::AddIOp, arith::SubIOp>(op))
    return isa<arith::AddIOp>(op) ? operand(0).add(operand(1)) : operand(0).sub(operand(1));
  if (APInt shift; isa_and_present<arith::ShRSIOp, arith::ShRUIOp>(op) &&
                   matchPattern(op->getOperand(1), m_ConstantInt(&shift)) && shift.ult(width)) {
    ConstantRange any = ConstantRange::getFull(width);
    return isa<arith::ShRSIOp>(op) ? any.ashr(shift) : any.lshr(shift);
  }
  return ConstantRange::getFull(width);
}

} // namespace

SmallVector<FactorType> typesThatHold(Value factor) {
  SmallVector<FactorType> types;
  if (factor.getType().isInteger(32)) {
    ConstantRange range = rangeOf(factor);
    if (range.getActiveBits() <= 8)
      types.push_back(FactorType::Unsigned8);
    if (range.getMinSignedBits() <= 8)
      types.push_back(FactorType::Signed8);
    if (range.getMinSignedBits() <= 16)
      types.push_back(FactorType::Signed16);
  } else if (factor.getType().isF32()) {
    while (Value source = sourceOf(factor))
      factor = source;
    auto extension = factor.getDefiningOp<arith::ExtFOp>();
    if (extension && extension.getIn().getType().isBF16())
      types.push_back(FactorType::BFloat16);
    if (extension && extension.getIn().getType().isF16())
      types.push_back(FactorType::Float16);
  }
  return types;
}

} // namespace tegula
