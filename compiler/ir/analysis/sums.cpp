#include "compiler/ir/analysis/sums.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula {
namespace {

bool isAddend(OpOperand &use) {
  Operation *op = use.getOwner();
  return isa<arith::AddFOp, complex::AddOp>(op) ||
         (isa<arith::SubFOp, complex::SubOp>(op) && use.getOperandNumber() == 0) ||
         (isa<math::FmaOp>(op) && use.getOperandNumber() == 2);
}

bool onlyAddsTo(Value total, Value next) {
  while (total != next && total.hasOneUse() && isAddend(*total.use_begin()))
    total = total.user_begin()->getResult(0);
  return total == next && next.hasOneUse();
}

/// Kernels have a complex addition written out for each part.
bool onlyAddsToParts(Value total, Value next) {
  auto joined = next.getDefiningOp<complex::CreateOp>();
  auto leadsToItsPart = [&](Operation *part) {
    return isa<complex::ReOp, complex::ImOp>(part) &&
           onlyAddsTo(part->getResult(0),
                      isa<complex::ReOp>(part) ? joined.getReal() : joined.getImaginary());
  };
  return joined && next.hasOneUse() && total.hasNUses(2) &&
         llvm::all_of(total.getUsers(), leadsToItsPart);
}

} // namespace

bool isSum(Value total, Value next) {
  return total != next && (onlyAddsTo(total, next) || onlyAddsToParts(total, next));
}

SmallVector<Type> findSums(ArrayRef<BlockArgument> totals) {
  SmallVector<Type> types;
  for (auto [number, total] : llvm::enumerate(totals)) {
    Value next = total.getOwner()->getTerminator()->getOperand(number);
    types.push_back(isSum(total, next) ? total.getType() : nullptr);
  }
  return types;
}

} // namespace tegula
