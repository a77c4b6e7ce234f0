// Fuses a multiplication into the one addition that reads it.
//
// This is decided here, once, and not by the code generator. A kernel may compute a value twice, as
// in `x - max(x)`, and must get the same bits both times.
//
// A sum of two products stays as it is: `a * b - b * a` is zero only if both are rounded alike.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace tegula {
namespace {

/// The multiplication that `term`, in the body of a generic, is an element of, or null.
linalg::GenericOp productBehind(Value term) {
  OpOperand *operand = operandOf(term);
  auto source = operand ? operand->get().getDefiningOp<linalg::GenericOp>() : nullptr;
  return isa_and_present<arith::MulFOp>(onlyOperation(source)) ? source : nullptr;
}

/// The generic that multiplies for `term` of `sum` alone, or null.
linalg::GenericOp productFor(linalg::GenericOp sum, Value term) {
  linalg::GenericOp product = productBehind(term);
  bool isOwn = product && product->getBlock() == sum->getBlock() && product->hasOneUse() &&
               term.hasOneUse() && sum.getMatchingIndexingMap(operandOf(term)).isIdentity();
  return isOwn ? product : nullptr;
}

/// Gives `sum` the inputs of `product`, and copies its constants. Returns the two factors.
SmallVector<Value> adoptFactors(linalg::GenericOp sum, linalg::GenericOp product, OpBuilder &body) {
  IRMapping copies;
  SmallVector<AffineMap> maps = sum.getIndexingMapsArray();
  for (OpOperand *input : product.getDpsInputOperands()) {
    BlockArgument argument = product.getMatchingBlockArgument(input);
    unsigned number = sum.getNumDpsInputs();
    copies.map(argument, sum.getBody()->insertArgument(number, argument.getType(), sum.getLoc()));
    maps.insert(maps.begin() + number, product.getMatchingIndexingMap(input));
    sum.getInputsMutable().append(input->get());
  }
  sum.setIndexingMapsAttr(body.getAffineMapArrayAttr(maps));

  for (auto constant : product.getBody()->getOps<arith::ConstantOp>())
    body.clone(*constant, copies);
  return llvm::map_to_vector(onlyOperation(product)->getOperands(),
                             [&](Value factor) { return copies.lookupOrDefault(factor); });
}

void fuseInto(linalg::GenericOp sum) {
  Operation *addition = onlyOperation(sum);
  if (!isa_and_present<arith::AddFOp, arith::SubFOp>(addition) ||
      llvm::all_of(addition->getOperands(), productBehind))
    return;

  for (unsigned side : {0, 1}) {
    linalg::GenericOp product = productFor(sum, addition->getOperand(side));
    if (!product)
      continue;

    ImplicitLocOpBuilder body(addition->getLoc(), addition);
    SmallVector<Value> operands = adoptFactors(sum, product, body);
    operands.push_back(addition->getOperand(1 - side));
    if (isa<arith::SubFOp>(addition)) {
      Value &subtracted = side == 0 ? operands[2] : operands[0];
      subtracted = arith::NegFOp::create(body, subtracted);
    }
    addition->replaceAllUsesWith(math::FmaOp::create(body, operands[0], operands[1], operands[2]));
    addition->erase();
    return;
  }
}

} // namespace

LogicalResult fuseMultiplyAdds(ModuleOp module) {
  llvm::DenseSet<Operation *> roundedToWhole = findRoundedToWhole(module);
  module.walk([&](linalg::GenericOp sum) {
    if (!roundedToWhole.contains(sum))
      fuseInto(sum);
  });
  return success();
}

} // namespace tegula
