// A reduction with few results runs on few cores, however long it is. This cuts its outermost loop
// into parts, which are reduced side by side and then combined. The number of parts depends on the
// shapes alone, so the result does not depend on the number of threads.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {
namespace {

// Guesses. Less work is done in tens of microseconds, and more results make enough tiles.
constexpr int64_t kLeastWork = int64_t{1} << 20;
constexpr int64_t kLeastLength = 8192;
constexpr int64_t kMostRows = 4;
constexpr int64_t kMostColumns = 256;
constexpr int64_t kMostProductResults = 4096;
constexpr int64_t kFewestParts = 4;
constexpr int64_t kMostParts = 64;

bool hasFewResults(linalg::GenericOp generic, int64_t results) {
  if (matchContraction(generic))
    return results <= kMostProductResults;
  bool reducesRows = llvm::any_of(generic.getDpsInputOperands(), [&](OpOperand *input) {
    return isReducedInnermost(generic, *input);
  });
  return results <= (reducesRows ? kMostRows : kMostColumns);
}

bool isWorthSplitting(linalg::GenericOp generic, const llvm::DenseSet<Value> &constants) {
  std::optional<int64_t> results = staticExtent(generic, parallelLoops(generic));
  std::optional<int64_t> length = staticExtent(generic, reductionLoops(generic));
  if (!matchReducer(generic) || generic.hasIndexSemantics() || !results || !length)
    return false;

  // Constants are weights, which are better packed whole.
  auto isPlain = [&](OpOperand *input) {
    return isa<RankedTensorType>(input->get().getType()) && !constants.contains(input->get()) &&
           generic.getMatchingIndexingMap(input).isProjectedPermutation(true);
  };
  return *results > 0 && *length >= std::max(kLeastLength, kLeastWork / *results) &&
         hasFewResults(generic, *results) && llvm::all_of(generic.getDpsInputOperands(), isPlain) &&
         generic.getIndexingMapsArray().back().isProjectedPermutation();
}

/// Gives the reduction a first loop over `parts`, and as many results. The old ones start as the
/// combiner's identity.
Value reduceParts(ImplicitLocOpBuilder &builder, linalg::GenericOp generic, unsigned loop,
                  int64_t parts) {
  AffineExpr part = builder.getAffineDimExpr(0);
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (OpOperand *input : generic.getDpsInputOperands()) {
    AffineMap map = generic.getMatchingIndexingMap(input).shiftDims(1);
    SmallVector<int64_t> shape(generic.getShape(input));
    if (auto dimension = map.getResultPosition(builder.getAffineDimExpr(loop + 1))) {
      shape[*dimension] /= parts;
      shape.insert(shape.begin() + *dimension, parts);
      map = map.insertResult(part, *dimension);
    }
    inputs.push_back(reshape(builder, input->get(), shape));
    maps.push_back(map);
  }
  maps.push_back(generic.getIndexingMapsArray().back().shiftDims(1).insertResult(part, 0));

  auto type = cast<RankedTensorType>(generic.getResult(0).getType());
  type = RankedTensorType::Builder(type).insertDim(parts, 0);
  Value start = arith::ConstantOp::create(
      builder, DenseElementsAttr::get(type, Attribute(matchReducer(generic)->identities[0])));
  SmallVector<utils::IteratorType> iterators = generic.getIteratorTypesArray();
  iterators.insert(iterators.begin(), utils::IteratorType::parallel);
  auto partial = linalg::GenericOp::create(builder, type, inputs, start, maps, iterators);
  builder.cloneRegionBefore(generic.getRegion(), partial.getRegion(), partial.getRegion().end());
  return partial.getResult(0);
}

Value combineParts(ImplicitLocOpBuilder &builder, linalg::GenericOp generic, Value partial) {
  Value start = generic.getDpsInits().front();
  auto rank = static_cast<unsigned>(cast<RankedTensorType>(partial.getType()).getRank());
  AffineMap all = builder.getMultiDimIdentityMap(rank);
  SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
  iterators.front() = utils::IteratorType::reduction;

  auto body = [&](OpBuilder &, Location, ValueRange arguments) {
    Operation *combiner = builder.clone(*onlyCombiner(generic));
    combiner->setOperands({arguments[1], arguments[0]});
    linalg::YieldOp::create(builder, combiner->getResults());
  };
  return linalg::GenericOp::create(builder, start.getType(), partial, start,
                                   ArrayRef{all, all.dropResult(0)}, iterators, body)
      .getResult(0);
}

void split(linalg::GenericOp generic) {
  SmallVector<int64_t> sizes = generic.getStaticLoopRanges();
  for (unsigned loop : reductionLoops(generic)) {
    int64_t parts = kMostParts;
    while (sizes[loop] % parts != 0)
      --parts;
    if (parts < kFewestParts)
      continue;

    ImplicitLocOpBuilder builder(generic.getLoc(), generic);
    Value partial = reduceParts(builder, generic, loop, parts);
    generic.getResult(0).replaceAllUsesWith(combineParts(builder, generic, partial));
    generic.erase();
    return;
  }
}

} // namespace

LogicalResult splitReductions(ModuleOp module) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<linalg::GenericOp> chosen;
  module.walk([&](linalg::GenericOp generic) {
    if (isReduction(generic) && isWorthSplitting(generic, constants))
      chosen.push_back(generic);
  });
  llvm::for_each(chosen, split);
  return success();
}

} // namespace tegula
