// Folds a batch norm, or whatever is written like one, into the weights of the product before it.
//
// A chain of additions and multiplications by constants is `x * scale + shift`. If the constants
// change only where the weights do, the scale moves into the weights, and the shift is what the
// chain makes of zero. Both are computed at compile time, and one multiply-add is left.
//
// That holds for real numbers. For floats it holds only if the constants are moderate: a divisor of
// zero, for one, would make infinite weights, whose sum is a NaN. So the constants are judged too,
// and if one fails, the weights stay and the chain runs as written. No weight grows, which could
// make its terms overflow: a power of two is kept back from all scales, for the multiply-add.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/graph/slice/slice_axes.h"
#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

using formula::Term;

/// A scaled weight is still a normal f32 when the first of these is divided out of the second.
constexpr double kLargestScale = 0x1p20;
constexpr double kSmallestFactor = 0x1p-100;
/// In units of the product. A larger shift within a chain may be there to cancel, or to round.
constexpr double kLargestInnerShift = 256;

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

/// Whether `weights` are stored as they are, for one reader. Narrow ones would be widened by a
/// scale, and shared ones stored twice.
bool areOwnWeights(Value weights) {
  while (weights.hasOneUse())
    if (OpOperand *viewed = viewedOperand(weights))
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
        builder_(product.getLoc(), OpBuilder(product)),
        element_(getElementTypeOrSelf(weights->get())) {}

  void run(const llvm::DenseSet<Operation *> &roundedToWhole) {
    followChain();
    // With no shift, a multiplication would only be replaced by another.
    if (llvm::all_equal(llvm::map_range(links_, std::mem_fn(&Link::isScale))) ||
        roundedToWhole.contains(links_.back().generic))
      return;

    // The product waits until all constants exist.
    Operation *last = links_.back().generic;
    for (Operation *op : llvm::make_first_range(placement_.places())) {
      if (op == last)
        break;
      op->moveBefore(last);
    }
    builder_.setInsertionPoint(product_);
    Value largestScale = findLargestScale();
    weights_->set(scaleWeights(largestScale));
    builder_.setInsertionPointAfter(product_);
    finishSums(largestScale);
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
      if (user->getNumResults() == 1 && viewedOperand(user->getResult(0)))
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
    while (OpOperand *viewed = viewedOperand(constant)) {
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

  /// The constants of the chain, as inputs of a generic. `map` leads from the product's loops to
  /// that generic's.
  std::pair<SmallVector<Value>, SmallVector<AffineMap>> constantsAlong(AffineMap map) {
    SmallVector<Value> inputs;
    SmallVector<AffineMap> maps;
    for (const Link &link : links_) {
      inputs.push_back(link.constant);
      maps.push_back(link.map.compose(inverseAndBroadcastProjectedPermutation(map)));
    }
    return {inputs, maps};
  }

  /// The same along the weights, which are one more input.
  std::pair<SmallVector<Value>, SmallVector<AffineMap>> constantsAndWeights() {
    AffineMap ofWeights = product_.getMatchingIndexingMap(weights_);
    auto [inputs, maps] = constantsAlong(ofWeights);
    inputs.push_back(weights_->get());
    maps.push_back(builder_.getMultiDimIdentityMap(ofWeights.getNumResults()));
    return {inputs, maps};
  }

  Term term(Value value) { return {builder_, value}; }
  AffineMap toScalar(size_t loops) { return AffineMap::get(loops, 0, builder_.getContext()); }

  Term applyLink(const Link &link, Term x, Value constant) {
    Operation *step = builder_.clone(*link.operation);
    step->setOperands({x.value(), constant});
    return term(step->getResult(0));
  }

  Term applyLinks(Term x, ValueRange constants, bool onlyScales = false) {
    for (auto [link, constant] : llvm::zip_first(links_, constants))
      if (link.isScale() || !onlyScales)
        x = applyLink(link, x, constant);
    return x;
  }

  /// The magnitude of the scale of one weight, or infinity if folding it could change a result.
  Term judgeWeight(Term weight, ValueRange constants) {
    Term scale = constantLike(weight, 1);
    Term shift = constantLike(weight, 0);
    Term isSafe = isFinite(weight);
    for (auto [link, constant] : llvm::zip_first(links_, constants)) {
      isSafe = isSafe & (abs(shift) <= kLargestInnerShift * abs(scale));
      shift = applyLink(link, shift, constant);
      if (!link.isScale())
        continue;
      Term isZero = (scale == 0) | (term(constant) == 0);
      scale = applyLink(link, scale, constant);
      isSafe = isSafe & (abs(scale) <= kLargestScale) & (isZero | (abs(scale) >= kSmallestFactor));
    }

    Term scaled = weight * scale;
    Term keepsPrecision = (weight == 0) | (scale == 0) | (abs(scaled) >= kSmallestFactor);
    return select(isSafe & keepsPrecision & isFinite(shift), abs(scale), formula::kInfinity);
  }

  /// A tensor of one element: the largest that `judgeWeight` gives.
  Value findLargestScale() {
    auto [inputs, maps] = constantsAndWeights();
    auto step = [&](ValueRange x) {
      Term scale = judgeWeight(term(x[links_.size()]), x);
      return term(x.back()).apply<arith::MaximumFOp>(scale).value();
    };
    return makeReduction(builder_, {}, element_, inputs, maps, step).getResult(0);
  }

  /// The least power of two that is no less than `largestScale`, nor than 1.
  static Term headroomFor(Term largestScale) {
    int64_t fraction = (int64_t{1} << largestScale.fractionBits()) - 1;
    return fromBits((toBits(atLeast(largestScale, 1)) + fraction) & ~fraction);
  }

  Value scaleWeights(Value largestScale) {
    auto [inputs, maps] = constantsAndWeights();
    ArrayRef<int64_t> shape = product_.getShape(weights_);
    inputs.push_back(largestScale);
    maps.push_back(toScalar(shape.size()));

    auto body = [&](ValueRange x) {
      Term weight = term(x[links_.size()]);
      Term largest = term(x[links_.size() + 1]);
      Term scale = applyLinks(constantLike(weight, 1), x, /*onlyScales=*/true);
      return select(isFinite(largest), weight * (scale / headroomFor(largest)), weight).value();
    };
    return makeElementwise(builder_, shape, element_, inputs, maps, body).getResult(0);
  }

  /// What the chain makes of zero, and the map to that from the product's loops.
  std::pair<Value, AffineMap> findShift() {
    AffineMap ofResult = product_.getIndexingMapsArray().back();
    AffineMap ofWeights = product_.getMatchingIndexingMap(weights_);
    SmallVector<AffineExpr> shared =
        llvm::filter_to_vector(ofResult.getResults(), [&](AffineExpr loop) {
          return llvm::is_contained(ofWeights.getResults(), loop);
        });
    AffineMap map = AffineMap::get(product_.getNumLoops(), 0, shared, builder_.getContext());

    auto [inputs, maps] = constantsAlong(map);
    auto body = [&](ValueRange x) { return applyLinks(constantLike(term(x[0]), 0), x).value(); };
    SmallVector<int64_t> shape = map.compose(product_.getStaticLoopRanges());
    return {makeElementwise(builder_, shape, element_, inputs, maps, body).getResult(0), map};
  }

  /// Gives the product's reader one op in place of the chain. Its branch is on a constant, so it is
  /// gone before a kernel is made, unless the weights come only when the module is loaded.
  void finishSums(Value largestScale) {
    Value sums = product_.getResult(0);
    OpOperand &reader = *sums.use_begin();
    AffineMap ofResult = product_.getIndexingMapsArray().back();
    auto [shift, ofShift] = findShift();
    auto [inputs, maps] = constantsAlong(ofResult);
    inputs.append({sums, shift, largestScale});
    maps.append({builder_.getMultiDimIdentityMap(ofResult.getNumResults()),
                 ofShift.compose(inverseAndBroadcastProjectedPermutation(ofResult)),
                 toScalar(ofResult.getNumResults())});

    auto body = [&](ValueRange x) {
      ValueRange own = x.drop_front(links_.size());
      auto folded = [&](OpBuilder &, Location) {
        Term sum = term(own[0]).apply<math::FmaOp>(headroomFor(term(own[2])), term(own[1]));
        scf::YieldOp::create(builder_, sum.value());
      };
      auto asWritten = [&](OpBuilder &, Location) {
        scf::YieldOp::create(builder_, applyLinks(term(own[0]), x).value());
      };
      Value isFolded = isFinite(term(own[2])).value();
      return scf::IfOp::create(builder_, isFolded, folded, asWritten).getResult(0);
    };
    reader.set(makeElementwise(builder_, sizesOf(builder_, sums), element_, inputs, maps, body)
                   .getResult(0));
  }

  linalg::GenericOp product_;
  OpOperand *weights_;
  const llvm::DenseSet<Value> &constants_;
  IndexSpace space_;
  Placement placement_;
  Position loops_;
  formula::Builder builder_;
  Type element_;
  SmallVector<Link> links_;
};

bool startsFromZero(linalg::GenericOp generic) {
  OpFoldResult start = uniformElement(generic.getDpsInits().front());
  auto number = dyn_cast_if_present<FloatAttr>(dyn_cast_if_present<Attribute>(start));
  return number && number.getValue().isZero();
}

/// The constant factor of a sum of products of floats that starts from zero, or null.
OpOperand *weightsOf(linalg::GenericOp generic, const llvm::DenseSet<Value> &constants) {
  Value added = termOf<arith::AddFOp>(generic);
  auto term = added ? added.getDefiningOp<arith::MulFOp>() : nullptr;
  if (!term || constants.contains(generic.getResult(0)) ||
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
  llvm::DenseSet<Operation *> roundedToWhole = findRoundedToWhole(module);
  SmallVector<linalg::GenericOp> generics;
  module.walk([&](linalg::GenericOp generic) { generics.push_back(generic); });
  for (linalg::GenericOp generic : generics)
    if (OpOperand *weights = weightsOf(generic, constants); weights && isPlaceable(generic))
      ScaleFolder(generic, weights, constants).run(roundedToWhole);
  return success();
}

} // namespace tegula
