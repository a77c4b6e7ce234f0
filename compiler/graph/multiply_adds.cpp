// Fuses a multiplication into the one addition that reads it.
//
// This is decided here, once, and not by the code generator. A kernel may compute a value twice, as
// in `x - max(x)`, and must get the same bits both times.
//
// A sum of two products stays as it is: `a * b - b * a` is zero only if both are rounded alike.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace tegula {
namespace {

/// The generic that multiplies for `term` of `sum` alone, or null.
linalg::GenericOp productFor(linalg::GenericOp sum, Value term) {
  auto argument = dyn_cast<BlockArgument>(term);
  if (!argument || argument.getOwner() != sum.getBody() || !argument.hasOneUse())
    return nullptr;

  OpOperand *operand = sum.getMatchingOpOperand(argument);
  auto product = operand->get().getDefiningOp<linalg::GenericOp>();
  bool isOwn = product && product->getBlock() == sum->getBlock() && product->hasOneUse() &&
               sum.getMatchingIndexingMap(operand).isIdentity();
  return isOwn && isa_and_present<arith::MulFOp>(onlyOperation(product)) ? product : nullptr;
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

/// Whether `term`, in the body of `sum`, is an element of a product.
bool isProduct(linalg::GenericOp sum, Value term) {
  auto argument = dyn_cast<BlockArgument>(term);
  if (!argument || argument.getOwner() != sum.getBody())
    return false;
  auto source = sum.getMatchingOpOperand(argument)->get().getDefiningOp<linalg::GenericOp>();
  return isa_and_present<arith::MulFOp>(onlyOperation(source));
}

void fuseInto(linalg::GenericOp sum) {
  Operation *addition = onlyOperation(sum);
  if (!isa_and_present<arith::AddFOp, arith::SubFOp>(addition) ||
      llvm::all_of(addition->getOperands(), [&](Value term) { return isProduct(sum, term); }))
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
