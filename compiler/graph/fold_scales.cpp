// Folds a batch norm, or whatever is written like one, into the weights of the product before it.
//
// A chain of additions and multiplications by constants is `x * scale + shift`. If the constants
// change only where the weights do, the scale moves into the weights, and the shift is what the
// chain makes of zero. Both are computed at compile time, and one addition is left.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/graph/slice/slice_axes.h"
#include "compiler/ir/costs.h"
#include "compiler/ir/index_maps.h"
#include "compiler/ir/placement.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

/// One op of the chain: `x = operation(x, constant)`.
struct Link {
  linalg::GenericOp generic;
  Operation *operation = nullptr;
  unsigned xOperand = 0;
  Value constant;
  /// Where the constant is read, from the loops of the product.
  AffineMap map;

  bool isScale() const { return isa<arith::MulFOp, arith::DivFOp>(operation); }
};

/// The only operand of an op that moves elements and leaves them as they are. Null for another op.
OpOperand *viewedOperand(Operation *op) {
  if (!op || !hasIndexMaps(op) || isReduction(op) || costOf(op) != Cost::Free ||
      op->getNumResults() != 1)
    return nullptr;
  SmallVector<OpOperand *> operands = mappedOperands(op);
  if (operands.size() != 1)
    return nullptr;
  auto generic = dyn_cast<linalg::GenericOp>(op);
  bool copies = !generic || generic.getBody()->getTerminator()->getOperand(0) ==
                                generic.getMatchingBlockArgument(operands.front());
  return copies ? operands.front() : nullptr;
}

/// Whether `weights` are stored as they are, for one reader. Narrow ones would be widened by a
/// scale, and shared ones stored twice.
bool areOwnWeights(Value weights) {
  while (weights.hasOneUse())
    if (OpOperand *viewed = viewedOperand(weights.getDefiningOp()))
      weights = viewed->get();
    else
      return !hasIndexMaps(weights.getDefiningOp());
  return false;
}

/// A `Placement` needs the sizes of all operands, which dynamic arguments get only in a later step.
bool isPlaceable(Operation *op) {
  return llvm::all_of(op->getOperands(), [](Value operand) {
    return !isa<RankedTensorType>(operand.getType()) || hasKnownSizes(operand);
  });
}

class ScaleFolder {
public:
  ScaleFolder(linalg::GenericOp product, OpOperand *weights, const llvm::DenseSet<Value> &constants)
      : product_(product), weights_(weights), constants_(constants), placement_(space_, product),
        loops_(placement_.placeOf(product.getResult(0))->loops),
        builder_(product.getLoc(), product) {}

  void run() {
    followChain();
    if (llvm::none_of(links_, std::mem_fn(&Link::isScale)))
      return;

    // The product waits until all constants exist.
    Operation *last = links_.back().generic;
    for (Operation *op : llvm::make_first_range(placement_.places())) {
      if (op == last)
        break;
      op->moveBefore(last);
    }
    builder_.setInsertionPoint(product_);
    weights_->set(scaleWeights());
    builder_.setInsertionPointAfter(product_);
    addShift();
    for (Link &link : links_)
      link.generic.getResult(0).replaceAllUsesWith(link.generic->getOperand(link.xOperand));
  }

private:
  void followChain() {
    for (Value x = product_.getResult(0); x.hasOneUse(); x = x.user_begin()->getResult(0)) {
      Operation *user = *x.user_begin();
      if (user->getBlock() != product_->getBlock() || !isPlaceable(user) ||
          !placement_.extend(user))
        return;
      if (viewedOperand(user))
        continue;
      std::optional<Link> link = matchLink(*x.use_begin());
      if (!link)
        return;
      links_.push_back(*link);
    }
  }

  std::optional<Link> matchLink(OpOperand &x) {
    auto generic = dyn_cast<linalg::GenericOp>(x.getOwner());
    Operation *operation = onlyOperation(generic);
    if (!isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(operation) ||
        generic.getNumDpsInputs() != 2 || !generic.getMatchingIndexingMap(&x).isIdentity() ||
        x.get().getType() != generic.getResult(0).getType())
      return std::nullopt;

    OpOperand &other = generic->getOpOperand(1 - x.getOperandNumber());
    SmallVector<Value> operands{generic.getMatchingBlockArgument(&x),
                                generic.getMatchingBlockArgument(&other)};
    bool isInOrder = llvm::equal(operation->getOperands(), operands);
    bool isSwapped = llvm::equal(operation->getOperands(), llvm::reverse(operands));
    if (!constants_.contains(other.get()) || !isa<RankedTensorType>(other.get().getType()) ||
        !(isInOrder || (isSwapped && operation->hasTrait<OpTrait::IsCommutative>())))
      return std::nullopt;

    Value constant = other.get();
    Position position =
        operandPosition(space_, other, placement_.placeOf(generic.getResult(0))->loops);
    while (OpOperand *viewed = viewedOperand(constant.getDefiningOp())) {
      position =
          operandPosition(space_, *viewed, loopsOfResult(cast<OpResult>(constant), position));
      constant = viewed->get();
    }
    AffineMap map = mapTo(position);
    return map ? std::optional(Link{generic, operation, x.getOperandNumber(), constant, map})
               : std::nullopt;
  }

  /// Null unless `position` is linear in the loops that the weights share with the result.
  AffineMap mapTo(ArrayRef<Index> position) {
    SmallVector<AffineExpr> results;
    for (Index rest : position) {
      AffineExpr sum = builder_.getAffineConstantExpr(0);
      for (unsigned loop : parallelLoops(product_)) {
        if (loops_[loop].constant() ||
            !product_.getMatchingIndexingMap(weights_).isFunctionOfDim(loop))
          continue;
        Index stride = rest.strideAlong(loops_[loop]);
        if (!stride || !stride.constant())
          return {};
        sum = sum + builder_.getAffineDimExpr(loop) * *stride.constant();
        rest = rest - stride * loops_[loop];
      }
      if (!rest.constant())
        return {};
      results.push_back(sum + *rest.constant());
    }
    return AffineMap::get(product_.getNumLoops(), 0, results, builder_.getContext());
  }

  /// Runs `links` on each element of `start`, or on zeros. `map` leads from the product's loops to
  /// the dimensions of the result, which has `shape`.
  Value applyLinks(ArrayRef<Link> links, Value start, AffineMap map, ArrayRef<int64_t> shape) {
    Type element = getElementTypeOrSelf(weights_->get());
    SmallVector<Value> inputs;
    SmallVector<AffineMap> maps;
    for (const Link &link : links) {
      inputs.push_back(link.constant);
      maps.push_back(link.map.compose(inverseAndBroadcastProjectedPermutation(map)));
    }
    if (start) {
      inputs.push_back(start);
      maps.push_back(builder_.getMultiDimIdentityMap(shape.size()));
    }

    auto body = [&](ValueRange elements) {
      Value x = start ? elements[links.size()]
                      : arith::ConstantOp::create(builder_, builder_.getZeroAttr(element));
      for (auto [link, constant] : llvm::zip_first(links, elements)) {
        Operation *step = builder_.clone(*link.operation);
        step->setOperands({x, constant});
        x = step->getResult(0);
      }
      return x;
    };
    return makeElementwise(builder_, shape, element, inputs, maps, body).getResult(0);
  }

  Value scaleWeights() {
    return applyLinks(llvm::filter_to_vector(links_, std::mem_fn(&Link::isScale)), weights_->get(),
                      product_.getMatchingIndexingMap(weights_), product_.getShape(weights_));
  }

  void addShift() {
    if (llvm::all_of(links_, std::mem_fn(&Link::isScale)))
      return;
    AffineMap ofResult = product_.getIndexingMapsArray().back();
    AffineMap ofWeights = product_.getMatchingIndexingMap(weights_);
    SmallVector<AffineExpr> shared =
        llvm::filter_to_vector(ofResult.getResults(), [&](AffineExpr loop) {
          return llvm::is_contained(ofWeights.getResults(), loop);
        });
    AffineMap ofShift = AffineMap::get(product_.getNumLoops(), 0, shared, builder_.getContext());
    Value shift =
        applyLinks(links_, nullptr, ofShift, ofShift.compose(product_.getStaticLoopRanges()));

    Value sums = product_.getResult(0);
    auto type = cast<RankedTensorType>(sums.getType());
    SmallVector<AffineMap> maps{builder_.getMultiDimIdentityMap(type.getRank()),
                                ofShift.compose(inverseAndBroadcastProjectedPermutation(ofResult))};
    OpOperand &reader = *sums.use_begin();
    auto add = [&](ValueRange terms) {
      return arith::AddFOp::create(builder_, terms[0], terms[1]);
    };
    reader.set(makeElementwise(builder_, sizesOf(builder_, sums), type.getElementType(),
                               {sums, shift}, maps, add)
                   .getResult(0));
  }

  linalg::GenericOp product_;
  OpOperand *weights_;
  const llvm::DenseSet<Value> &constants_;
  IndexSpace space_;
  Placement placement_;
  Position loops_;
  ImplicitLocOpBuilder builder_;
  SmallVector<Link> links_;
};

bool startsFromZero(linalg::GenericOp generic) {
  OpFoldResult start = uniformElement(generic.getDpsInits().front());
  auto number = dyn_cast_if_present<FloatAttr>(dyn_cast_if_present<Attribute>(start));
  return number && number.getValue().isZero();
}

/// The constant factor of a sum of products of floats that starts from zero, or null.
OpOperand *weightsOf(linalg::GenericOp generic, const llvm::DenseSet<Value> &constants) {
  std::optional<Accumulation> sum = matchAccumulation(generic);
  auto term = sum ? sum->term.getDefiningOp<arith::MulFOp>() : nullptr;
  if (!term || !isa<arith::AddFOp>(sum->combiner) || constants.contains(generic.getResult(0)) ||
      !generic.getIndexingMapsArray().back().isProjectedPermutation() || !startsFromZero(generic))
    return nullptr;

  for (OpOperand *input : generic.getDpsInputOperands()) {
    BlockArgument element = generic.getMatchingBlockArgument(input);
    auto type = dyn_cast<RankedTensorType>(input->get().getType());
    if (type && type.hasStaticShape() && element.hasOneUse() && *element.user_begin() == term &&
        constants.contains(input->get()) && areOwnWeights(input->get()) &&
        generic.getMatchingIndexingMap(input).isProjectedPermutation())
      return input;
  }
  return nullptr;
}

} // namespace

LogicalResult foldScales(ModuleOp module) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<linalg::GenericOp> generics;
  module.walk([&](linalg::GenericOp generic) { generics.push_back(generic); });
  for (linalg::GenericOp generic : generics)
    if (OpOperand *weights = weightsOf(generic, constants); weights && isPlaceable(generic))
      ScaleFolder(generic, weights, constants).run();
  return success();
}

} // namespace tegula
