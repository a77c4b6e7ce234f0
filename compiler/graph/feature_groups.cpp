#include "compiler/graph/feature_groups.h"

#include "compiler/graph/generics.h"
#include "compiler/graph/quantized/factors.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/views.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

using namespace quantized;

/// The dimension of the features, and of the groups.
constexpr unsigned kFeatures = 1;

Value reshapeTo(Builder &builder, Value tensor, ArrayRef<OpFoldResult> sizes) {
  return tegula::reshapeTo(builder, tensor, tightType(sizes, getElementTypeOrSelf(tensor)), sizes);
}

/// `shared` has a number for each group or for all. Gives one for each feature of `image`, or null
/// if it has more.
Value forEachFeature(Builder &builder, Value shared, Value image) {
  ArrayRef<int64_t> shape = tensorType(shared).getShape();
  if (llvm::any_of(shape.drop_front(kFeatures + 1), [](int64_t size) { return size != 1; }))
    return nullptr;
  SmallVector<OpFoldResult> sizes(tensorType(image).getRank(), builder.getIndexAttr(1));
  sizes.front() = sizesOf(builder, shared).front();
  if (shape[kFeatures] == 1)
    return reshapeTo(builder, shared, sizes);

  int64_t features = tensorType(image).getDimSize(kFeatures);
  SmallVector<OpFoldResult> grouped{sizes.front(), builder.getIndexAttr(shape[kFeatures])};
  shared = reshapeTo(builder, shared, grouped);
  grouped.push_back(builder.getIndexAttr(features / shape[kFeatures]));
  linalg::GenericOp repeated = makeElementwise(
      builder, grouped, getElementTypeOrSelf(shared), shared,
      {builder.getMultiDimIdentityMap(3).dropResult(2)}, [](ValueRange x) { return x.front(); });
  repeated->setAttr(kStoredAttr, builder.getUnitAttr());
  sizes[kFeatures] = builder.getIndexAttr(features);
  return reshapeTo(builder, repeated.getResult(0), sizes);
}

} // namespace

void FeatureGroups::note(Operation *reshape, unsigned features) {
  Value image = reshape->getOperand(0);
  ArrayRef<int64_t> from = tensorType(image).getShape();
  ArrayRef<int64_t> to = tensorType(reshape->getResult(0)).getShape();
  if (features != kFeatures || from.size() < 3 || to.size() < 3 || from[kFeatures] <= 0 ||
      to[kFeatures] <= 0 || from[kFeatures] % to[kFeatures] != 0)
    return;
  OpFoldResult images = knownSize(image, 0);
  if (images && isEqualConstantIntOrValue(images, knownSize(reshape->getResult(0), 0)))
    groupings_.insert(reshape);
}

bool FeatureGroups::replace(Operation *op) {
  auto isGrouped = [&](Value operand) { return groupings_.contains(operand.getDefiningOp()); };
  auto grouped = llvm::find_if(op->getOperands(), isGrouped);
  if (grouped == op->operand_end() || op->getNumResults() != 1)
    return false;
  Operation *grouping = (*grouped).getDefiningOp();

  if (isa<tg::ReshapeOp>(op)) {
    op->setOperand(0, grouping->getOperand(0));
    return false;
  }
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || generic.hasIndexSemantics() || !generic->getDiscardableAttrs().empty() ||
      generic.getNumDpsInputs() == 0 || viewedOperand(generic.getResult(0)) ||
      !llvm::all_of(generic.getDpsInputOperands(), [&](OpOperand *input) {
        return generic.getMatchingIndexingMap(input).isIdentity();
      }))
    return false;
  return isReduction(generic) ? replaceReduction(generic, grouping)
                              : replaceElementwise(generic, grouping);
}

bool FeatureGroups::replaceElementwise(linalg::GenericOp generic, Operation *grouping) {
  if (!generic.getIndexingMapsArray().back().isIdentity() ||
      !generic.getRegionOutputArgs().front().use_empty())
    return false;
  Builder builder(generic.getLoc(), OpBuilder(generic));
  Value image = grouping->getOperand(0);
  SmallVector<Value> inputs;
  for (Value input : generic.getInputs()) {
    Type element = getElementTypeOrSelf(input);
    Operation *source = input.getDefiningOp();
    if (groupings_.contains(source) &&
        sizesOf(builder, source->getOperand(0)) == sizesOf(builder, image))
      inputs.push_back(source->getOperand(0));
    else if (isa<FloatType>(element) && isa<RankedTensorType>(input.getType()))
      inputs.push_back(forEachFeature(builder, findShared(builder, input, element), image));
    else
      return false;
    if (!inputs.back())
      return false;
  }

  Value old = generic.getResult(0);
  Value result = combine(builder, inputs, getElementTypeOrSelf(old), [&](Terms x) {
    return x[0].with(copyBody(builder, generic, llvm::map_to_vector(x, std::mem_fn(&Term::value))));
  });
  Value grouped = tegula::reshapeTo(builder, result, tensorType(old), sizesOf(builder, old));
  old.replaceAllUsesWith(grouped);
  groupings_.insert(grouped.getDefiningOp());
  place_(result.getDefiningOp<linalg::GenericOp>());
  return true;
}

/// Each row of pixels is reduced by itself, so that there is work for many cores.
bool FeatureGroups::replaceReduction(linalg::GenericOp generic, Operation *grouping) {
  Operation *combiner = onlyCombiner(generic);
  AffineMap ofResult = generic.getIndexingMapsArray().back();
  if (!combiner || generic.getNumDpsInputs() != 1 ||
      ofResult != AffineMap::getMultiDimIdentityMap(ofResult.getNumDims(), generic.getContext())
                      .getMajorSubMap(kFeatures + 1))
    return false;

  Builder builder(generic.getLoc(), OpBuilder(generic));
  Value image = grouping->getOperand(0);
  unsigned last = tensorType(image).getRank() - 1;
  if (tensorType(image).getDimSize(last) == 1)
    return false;
  Value rows = reduceShared(builder, image, last, matchReducer(generic)->identities, [&](Terms x) {
    return SmallVector<Term>{x[0].with(copyBody(builder, generic, {x[0].value(), x[1].value()}))};
  })[0];

  SmallVector<OpFoldResult> sizes = sizesOf(builder, rows);
  int64_t groups = tensorType(grouping->getResult(0)).getDimSize(kFeatures);
  sizes[kFeatures] = builder.getIndexAttr(tensorType(image).getDimSize(kFeatures) / groups);
  sizes.insert(sizes.begin() + kFeatures, builder.getIndexAttr(groups));
  AffineMap all = builder.getMultiDimIdentityMap(sizes.size());
  SmallVector<utils::IteratorType> iterators(kFeatures + 1, utils::IteratorType::parallel);
  iterators.resize(sizes.size(), utils::IteratorType::reduction);
  auto merge = [&](OpBuilder &, Location, ValueRange x) {
    linalg::YieldOp::create(builder,
                            clone(builder, combiner, combiner->getResultTypes(), x)->getResult(0));
  };
  Value grouped = reshapeTo(builder, rows, sizes);
  generic->replaceAllUsesWith(linalg::GenericOp::create(
      builder, generic.getResultTypes(), grouped, generic.getOutputs(),
      ArrayRef<AffineMap>{all, all.getMajorSubMap(kFeatures + 1)}, iterators, merge));
  place_(withoutReshapes(rows).getDefiningOp<linalg::GenericOp>());
  return true;
}

} // namespace tegula
