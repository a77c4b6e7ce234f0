// Every structured op of linalg is a `linalg.generic` under another name, so one rewrite serves
// all.
#include "compiler/import/linalg/rewriter.h"

#include <mlir/Dialect/Affine/Utils.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;
using linalg::GenericOp;
using linalg::LinalgOp;

namespace tegula::linalg_input {
namespace {

/// A structured op taken apart. Scalar inputs are not among `inputs`: the body captures them.
struct Nest {
  SmallVector<Value> inputs;
  SmallVector<Value> outputs;
  SmallVector<AffineMap> maps; ///< Of the inputs, then of the outputs.
  Block *body = nullptr;

  MutableArrayRef<AffineMap> outputMaps() {
    return MutableArrayRef(maps).take_back(outputs.size());
  }
  SmallVector<Value> operands() const {
    return llvm::to_vector(llvm::concat<const Value>(inputs, outputs));
  }
};

Nest takeApart(LinalgOp op) {
  Nest nest;
  nest.body = op.getBlock();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  llvm::BitVector isScalar(nest.body->getNumArguments());
  for (auto [number, operand] : llvm::enumerate(op->getOpOperands())) {
    if (isa<RankedTensorType>(operand.get().getType())) {
      (op.isDpsInit(&operand) ? nest.outputs : nest.inputs).push_back(operand.get());
      nest.maps.push_back(maps[number]);
    } else {
      nest.body->getArgument(number).replaceAllUsesWith(operand.get());
      isScalar.set(number);
    }
  }
  nest.body->eraseArguments(isScalar);
  return nest;
}

bool isLinear(AffineExpr position) {
  return !position
              .walk([](AffineExpr part) {
                using enum AffineExprKind;
                return WalkResult(
                    failure(llvm::is_contained({Mod, FloorDiv, CeilDiv}, part.getKind())));
              })
              .wasInterrupted();
}

/// A position with a quotient or a remainder in it may be greatest anywhere, so a nest tries all.
void checkEverywhere(Rewriter &rewriter, const Nest &nest, AffineExpr position, Term size) {
  SmallVector<AffineMap> maps = nest.maps;
  unsigned loops = maps.front().getNumDims();
  maps.push_back(AffineMap::get(loops, 0, rewriter.getContext()));
  Value yes = rewriter.single(rewriter.truth(true).value(), 0);
  Value fits = rewriter.loops(nest.operands(), yes, maps, [&](ValueRange elements) {
    SmallVector<Value> point;
    for (unsigned loop = 0; loop < loops; ++loop)
      point.push_back(linalg::IndexOp::create(rewriter, loop));
    Value index = affine::expandAffineExpr(rewriter, rewriter.getLoc(), position, point, {});
    return (rewriter.term(elements.back()) & rewriter.isWithin(rewriter.term(index), size)).value();
  });
  rewriter.check(rewriter.term(tensor::ExtractOp::create(rewriter, fits, ValueRange())),
                 "an index is outside an operand's dimension of size {0}", size);
}

/// Whether the ranges of static loops alone show that a position is within a static size.
bool surelyFits(ArrayRef<std::optional<Term>> extents, AffineExpr position, Term size) {
  SmallVector<std::optional<int64_t>> firsts(extents.size(), 0);
  SmallVector<std::optional<int64_t>> lasts;
  for (const std::optional<Term> &extent : extents) {
    std::optional<int64_t> known = extent ? getConstantIntValue(extent->value()) : std::nullopt;
    lasts.push_back(known ? std::optional(*known - 1) : std::nullopt);
  }
  auto bound = [&](bool isUpper) {
    return getBoundForAffineExpr(position, extents.size(), 0, firsts, lasts, isUpper);
  };
  std::optional<int64_t> greatest = bound(true);
  return bound(false) >= 0 && greatest && greatest < getConstantIntValue(size.value());
}

/// `computed` has positions that are not just a loop's index, each with its dimension's size.
LogicalResult checkBounds(Rewriter &rewriter, ArrayRef<std::optional<Term>> extents,
                          ArrayRef<std::pair<AffineExpr, Term>> computed) {
  Term isEmpty = rewriter.truth(false);
  SmallVector<Value> firsts(extents.size(), rewriter.index(0).value());
  SmallVector<Value> lasts;
  for (const std::optional<Term> &extent : extents) {
    isEmpty = isEmpty | (*extent == 0);
    lasts.push_back((*extent - 1).value());
  }

  for (auto [position, size] : computed) {
    // A linear position is least and greatest at corners, which the signs of its terms choose.
    SmallVector<Value> least = firsts;
    SmallVector<Value> greatest = lasts;
    for (unsigned loop = 0; loop < extents.size(); ++loop) {
      SmallVector<int64_t> point(extents.size(), 0);
      AffineMap map = AffineMap::get(extents.size(), 0, position);
      int64_t origin = map.compose(point).front();
      point[loop] = 1;
      if (map.compose(point).front() < origin)
        std::swap(least[loop], greatest[loop]);
    }
    for (ValueRange corner : {ValueRange(least), ValueRange(greatest)}) {
      Value index = affine::expandAffineExpr(rewriter, rewriter.getLoc(), position, corner, {});
      if (!index)
        return rewriter.refuse() << "an indexing map is not supported";
      rewriter.check(isEmpty | rewriter.isWithin(rewriter.term(index), size),
                     "index {0} is outside an operand's dimension of size {1}",
                     {rewriter.term(index), size});
    }
  }
  return success();
}

/// Checks that the operands agree on the extent of each loop, and that every read is in bounds.
LogicalResult checkSizes(Rewriter &rewriter, const Nest &nest) {
  SmallVector<Value> operands = nest.operands();
  SmallVector<std::optional<Term>> extents(nest.maps.front().getNumDims());
  SmallVector<std::pair<AffineExpr, Term>> computed;
  for (auto [number, operand, map] : llvm::enumerate(operands, nest.maps)) {
    for (auto [dimension, size, position] :
         llvm::enumerate(rewriter.sizes(operand), map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(position);
      if (!loop)
        computed.emplace_back(position, size);
      else if (std::optional<Term> &extent = extents[loop.getPosition()]; !extent)
        extent = size;
      else
        rewriter.checkEqual(*extent, size,
                            "dimension " + Twine(dimension) + " of operand " + Twine(number));
    }
  }
  if (computed.empty())
    return success();
  if (failed(checkBounds(rewriter, extents, computed)))
    return failure();
  for (auto [position, size] : computed)
    if (!isLinear(position) && !surelyFits(extents, position, size))
      checkEverywhere(rewriter, nest, position, size);
  return success();
}

/// A reduction that keeps its dimensions writes at a constant 0. This drops those dimensions.
void dropUnitDimensions(Rewriter &rewriter, Value &output, AffineMap &map) {
  RankedTensorType type = tensorType(output);
  SmallVector<int64_t> units;
  for (auto [dimension, position] : llvm::enumerate(map.getResults()))
    if (position == 0 && (type.isDynamicDim(dimension) || type.getDimSize(dimension) == 1))
      units.push_back(static_cast<int64_t>(dimension));
  if (units.empty())
    return;

  SmallVector<int64_t> shape;
  Terms sizes;
  for (auto [dimension, size] : llvm::enumerate(rewriter.sizes(output))) {
    if (llvm::is_contained(units, dimension)) {
      rewriter.checkEqual(rewriter.index(1), size, "a dimension that is written only at 0");
    } else {
      shape.push_back(type.getDimSize(dimension));
      sizes.push_back(size);
    }
  }
  output = rewriter.reshape(output, type.clone(shape), sizes);
  map = map.dropResults(units);
}

/// A loop is parallel if it is among those written along, whatever the op called it.
FailureOr<SmallVector<utils::IteratorType>> loopKinds(Rewriter &rewriter,
                                                      ArrayRef<AffineMap> outputMaps) {
  SmallVector<utils::IteratorType> kinds;
  for (unsigned loop = 0; loop < outputMaps.front().getNumDims(); ++loop)
    kinds.push_back(outputMaps.front().isFunctionOfDim(loop) ? utils::IteratorType::parallel
                                                             : utils::IteratorType::reduction);
  for (AffineMap map : outputMaps)
    if (!map.isProjectedPermutation() ||
        getUnusedDimsBitVector(map) != getUnusedDimsBitVector(outputMaps.front()))
      return rewriter.refuse() << "expected all results to be written along the same loops, one "
                                  "for each dimension, got "
                               << AffineMapAttr::get(map);
  return kinds;
}

} // namespace

LogicalResult rewriteStructuredOp(Rewriter &rewriter, LinalgOp op) {
  if (!op.hasPureTensorSemantics() || op->getNumResults() == 0 ||
      op.getBlock()->getNumArguments() != op->getNumOperands())
    return rewriter.refuse() << "expected tensors as operands and results";

  Nest nest = takeApart(op);
  if (failed(checkSizes(rewriter, nest)))
    return failure();

  SmallVector<Value> declared = nest.outputs;
  for (auto [output, map] : llvm::zip(nest.outputs, nest.outputMaps()))
    dropUnitDimensions(rewriter, output, map);
  auto kinds = loopKinds(rewriter, nest.outputMaps());
  if (failed(kinds))
    return failure();

  auto generic = GenericOp::create(rewriter, ValueRange(nest.outputs).getTypes(), nest.inputs,
                                   nest.outputs, nest.maps, *kinds);
  generic.getRegion().takeBody(op->getRegion(0));
  moveAssertionsToHost(generic);

  SmallVector<Value> results = generic.getResults();
  for (auto [result, output] : llvm::zip(results, declared))
    if (result.getType() != output.getType())
      result = rewriter.reshape(result, output.getType(), rewriter.sizes(output));
  return rewriter.replace(results);
}

LogicalResult rewriteElementwiseOp(Rewriter &rewriter, Operation *op) {
  auto isTensor = [](Value operand) { return isa<RankedTensorType>(operand.getType()); };
  Terms sizes = rewriter.sizes(*llvm::find_if(op->getOperands(), isTensor));
  SmallVector<AffineMap> maps(op->getNumOperands() + 1,
                              rewriter.getMultiDimIdentityMap(sizes.size()));
  for (auto [operand, map] : llvm::zip(op->getOperands(), maps))
    if (!isTensor(operand))
      map = AffineMap::get(sizes.size(), 0, rewriter.getContext());

  SmallVector<Value> results;
  for (OpResult result : op->getResults()) {
    Value initial = rewriter.empty(result.getType(), sizes);
    results.push_back(rewriter.loops(op->getOperands(), initial, maps, [&](ValueRange elements) {
      Operation *scalar = rewriter.clone(*op);
      scalar->setOperands(elements.drop_back());
      for (Value each : scalar->getResults())
        each.setType(getElementTypeOrSelf(each));
      return scalar->getResult(result.getResultNumber());
    }));
  }
  return rewriter.replace(results);
}

} // namespace tegula::linalg_input
