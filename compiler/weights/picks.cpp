#include "compiler/weights/picks.h"

#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/views.h"
#include "compiler/weights/encoding.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

Value beforeWidening(Value element) {
  auto widening = element ? element.getDefiningOp<arith::ExtFOp>() : nullptr;
  return widening ? widening.getIn() : element;
}

/// The ops of the body that the expert is computed by, in order. Nothing if it may change along any
/// dimension but the first.
std::optional<SmallVector<Operation *>> opsBehindExpert(Pick pick) {
  llvm::DenseSet<Value> needed{pick.expert()};
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(*pick.generic.getBody())) {
    if (llvm::none_of(op.getResults(), [&](Value result) { return needed.contains(result); }))
      continue;
    auto index = dyn_cast<linalg::IndexOp>(op);
    if (op.getNumRegions() > 0 || (index && index.getDim() != 0))
      return std::nullopt;
    ops.insert(ops.begin(), &op);
    needed.insert_range(op.getOperands());
  }
  return ops;
}

bool isAlongBatch(OpOperand &weights) {
  auto product = dyn_cast<linalg::GenericOp>(weights.getOwner());
  std::optional<Contraction> contraction = product ? matchContraction(product) : std::nullopt;
  return contraction && contraction->columns.operand == &weights &&
         llvm::any_of(contraction->batchLoops,
                      [&](unsigned loop) { return dimensionAlong(weights, loop) == 0; });
}

Value widen(Value stack, Type element) {
  if (getElementTypeOrSelf(stack) == element)
    return stack;
  ImplicitLocOpBuilder builder(stack.getLoc(), stack.getContext());
  builder.setInsertionPointAfterValue(stack);
  RankedTensorType type = tensorType(stack);
  return makeElementwise(
             builder, type.getShape(), element, stack,
             {builder.getMultiDimIdentityMap(type.getRank())},
             [&](ValueRange x) { return arith::ExtFOp::create(builder, element, x[0]); })
      .getResult(0);
}

/// What `pick` chooses, from another `stack` of as many matrices.
linalg::GenericOp pickAgain(ImplicitLocOpBuilder &builder, Pick pick, Value stack) {
  SmallVector<OpFoldResult> sizes = sizesOf(builder, stack);
  sizes.front() = sizesOf(builder, pick.generic.getResult(0)).front();
  SmallVector<AffineMap> maps;
  for (OpOperand *input : pick.generic.getDpsInputOperands())
    maps.push_back(AffineMap::get(sizes.size(), 0,
                                  pick.generic.getMatchingIndexingMap(input).getResults(),
                                  builder.getContext()));

  auto body = [&](ValueRange arguments) {
    IRMapping copies;
    copies.map(pick.generic.getBody()->getArguments().drop_back(), arguments.drop_back());
    for (Operation *op : opsBehindExpert(pick).value_or(SmallVector<Operation *>()))
      builder.clone(*op, copies);
    SmallVector<Value> position{copies.lookupOrDefault(pick.expert())};
    while (position.size() < sizes.size())
      position.push_back(linalg::IndexOp::create(builder, position.size()));
    return tensor::ExtractOp::create(builder, stack, position);
  };
  return makeElementwise(builder, sizes, getElementTypeOrSelf(stack), pick.generic.getInputs(),
                         maps, body);
}

} // namespace

std::optional<Pick> matchPick(Value weights) {
  Value element = beforeWidening(yieldedFor(weights));
  auto generic = weights.getDefiningOp<linalg::GenericOp>();
  if (!element || generic.getNumResults() != 1 ||
      !generic.getIndexingMapsArray().back().isIdentity())
    return std::nullopt;
  if (OpOperand *widened = operandOf(element))
    return generic.getMatchingIndexingMap(widened).isIdentity() ? matchPick(widened->get())
                                                                : std::nullopt;

  Pick pick{generic, element.getDefiningOp<tensor::ExtractOp>()};
  RankedTensorType type = tensorType(weights);
  if (!pick.extract || type.getRank() < 3 || !tensorType(pick.stack()).hasStaticShape() ||
      tensorType(pick.stack()).getRank() != type.getRank() ||
      tensorType(pick.stack()).getShape().drop_front() != type.getShape().drop_front())
    return std::nullopt;

  for (unsigned dimension : llvm::seq<unsigned>(1, type.getRank())) {
    auto index = pick.extract.getIndices()[dimension].getDefiningOp<linalg::IndexOp>();
    if (!index || index.getDim() != dimension ||
        llvm::any_of(generic.getDpsInputOperands(), [&](OpOperand *input) {
          return generic.getMatchingIndexingMap(input).isFunctionOfDim(dimension);
        }))
      return std::nullopt;
  }
  return opsBehindExpert(pick) ? std::optional(pick) : std::nullopt;
}

bool picksWeights(tensor::ExtractOp extract) {
  auto generic = extract->getParentOfType<linalg::GenericOp>();
  SmallVector<Value> picked{generic.getResult(0)};
  while (!picked.empty()) {
    Value weights = picked.pop_back_val();
    if (!matchPick(weights))
      continue;
    if (llvm::any_of(weights.getUses(), isAlongBatch))
      return true;
    for (Operation *user : weights.getUsers())
      if (isa<linalg::GenericOp>(user))
        picked.push_back(user->getResult(0));
  }
  return false;
}

SeenThroughPick::SeenThroughPick(OpOperand &weights, llvm::DenseSet<Value> &constants)
    : weights_(weights), picked_(weights.get()), pick_(matchPick(picked_)) {
  if (!pick_ || !constants.contains(pick_->stack()) || !isAlongBatch(weights)) {
    pick_.reset();
    return;
  }
  stack_ = widen(pick_->stack(), getElementTypeOrSelf(picked_));
  constants.insert(stack_);
  weights.set(stack_);
}

SeenThroughPick::~SeenThroughPick() {
  if (!pick_)
    return;
  Value stack = weights_.get();
  if (stack == stack_) {
    weights_.set(picked_);
    return;
  }
  ImplicitLocOpBuilder builder(picked_.getLoc(), weights_.getOwner());
  linalg::GenericOp again = pickAgain(builder, *pick_, stack);
  if (isDecoder(stack.getDefiningOp()))
    setEncoding(again, {.isPlain = true});
  weights_.set(again.getResult(0));
}

} // namespace tegula
