// Convolutions are fastest with their features innermost: the vectors of a register tile then run
// along packed weights, and a window's row is one run of memory.
//
// One walk follows the feature dimension from each convolution through the ops after it. An op
// whose features are not innermost writes its result with them moved there, and a transposing view
// gives its users the shape that they had. Fusion inlines the views, and they cancel in the index
// arithmetic, so a whole network changes its layout without a single copy.
#include "compiler/graph/graph.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

/// Fewer features do not fill a vector, and are better left to the pixels.
constexpr int64_t kFewestFeatures = 8;

ArrayRef<int64_t> shapeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getShape();
}

bool hasWindow(linalg::GenericOp generic, OpOperand *operand) {
  return llvm::any_of(generic.getMatchingIndexingMap(operand).getResults(),
                      [](AffineExpr result) { return result.getKind() == AffineExprKind::Add; });
}

/// The loop over the output features of a convolution: the largest one that its filter has.
std::optional<unsigned> convolutionFeatures(linalg::GenericOp generic) {
  if (!onlyCombiner(generic) || generic.getNumDpsInputs() != 2)
    return std::nullopt;
  OpOperand *image = generic.getDpsInputOperand(0);
  OpOperand *filter = generic.getDpsInputOperand(1);
  if (!hasWindow(generic, image))
    std::swap(image, filter);
  if (!hasWindow(generic, image) || hasWindow(generic, filter))
    return std::nullopt;

  // Features within a group come before groups, which are only the features of a depthwise filter.
  std::optional<unsigned> best;
  for (unsigned loop : parallelLoops(generic))
    if (generic.getMatchingIndexingMap(filter).isFunctionOfDim(loop) &&
        staticExtent(generic, loop).value_or(kFewestFeatures) >= kFewestFeatures &&
        (!best || !generic.getMatchingIndexingMap(image).isFunctionOfDim(loop)))
      best = loop;
  return best;
}

/// Dimension i of the result is the dimension of `tensor` that result i of `order` names.
Value transposed(OpBuilder &builder, Value tensor, AffineMap order) {
  Location location = tensor.getLoc();
  SmallVector<int64_t> shape = applyPermutationMap<int64_t>(order, shapeOf(tensor));
  SmallVector<Value> sizes;
  for (auto [size, number] :
       llvm::zip_equal(applyPermutationMap<OpFoldResult>(order, sizesOf(builder, tensor)), shape))
    if (ShapedType::isDynamic(number))
      sizes.push_back(getValueOrCreateConstantIndexOp(builder, location, size));

  Value empty =
      tensor::EmptyOp::create(builder, location, shape, getElementTypeOrSelf(tensor), sizes);
  SmallVector<AffineMap> maps{inversePermutation(order),
                              builder.getMultiDimIdentityMap(shape.size())};
  SmallVector<utils::IteratorType> iterators(shape.size(), utils::IteratorType::parallel);
  return linalg::GenericOp::create(builder, location, empty.getType(), tensor, empty, maps,
                                   iterators,
                                   [](OpBuilder &inside, Location at, ValueRange elements) {
                                     linalg::YieldOp::create(inside, at, elements.front());
                                   })
      .getResult(0);
}

/// Has `generic` write its result in another order. Returns the view that stands for the old one.
Value permuteResult(linalg::GenericOp generic, AffineMap forward) {
  OpBuilder builder(generic);
  OpOperand &output = *generic.getDpsInitOperand(0);

  output.set(transposed(builder, output.get(), forward));
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  maps.back() = forward.compose(maps.back());
  generic.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));

  Value result = generic.getResult(0);
  result.setType(output.get().getType());
  builder.setInsertionPointAfter(generic);
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
  Value view = transposed(builder, result, inversePermutation(forward));
  for (OpOperand *use : uses)
    use->set(view);
  return view;
}

AffineMap withInnermost(Value tensor, unsigned dimension) {
  SmallVector<unsigned> order = llvm::to_vector(llvm::seq<unsigned>(shapeOf(tensor).size()));
  std::rotate(order.begin() + dimension, order.begin() + dimension + 1, order.end());
  return AffineMap::getPermutationMap(order, tensor.getContext());
}

bool isInnermost(Value tensor, unsigned dimension) {
  return llvm::all_of(shapeOf(tensor).drop_front(dimension + 1),
                      [](int64_t size) { return size == 1; });
}

/// A depthwise convolution is no contraction once its features are innermost. Its vectors run along
/// those of the filter too, which are moved there ahead of any call.
void permuteDepthwiseFilter(linalg::GenericOp generic, unsigned features) {
  unsigned number = hasWindow(generic, generic.getDpsInputOperand(0)) ? 1 : 0;
  OpOperand &filter = *generic.getDpsInputOperand(number);
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  std::optional<unsigned> dimension =
      maps[number].getResultPosition(getAffineDimExpr(features, generic.getContext()));
  if (matchContraction(generic) || !dimension || isInnermost(filter.get(), *dimension))
    return;

  OpBuilder builder(generic);
  AffineMap forward = withInnermost(filter.get(), *dimension);
  filter.set(transposed(builder, filter.get(), forward));
  filter.get().getDefiningOp()->setAttr(kPackAttr, builder.getUnitAttr());
  maps[number] = forward.compose(maps[number]);
  generic.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));
}

/// The vectors of a product run along the innermost dimension of its result, which should be the
/// one that is innermost in the end. Constant weights outweigh that: they must stay the columns.
void absorbTranspose(linalg::GenericOp generic) {
  if (!matchContraction(generic) || !generic->hasOneUse() ||
      llvm::any_of(generic.getInputs(),
                   [](Value input) { return input.getDefiningOp<arith::ConstantOp>(); }))
    return;
  auto user = dyn_cast<linalg::GenericOp>(*generic->user_begin());
  if (!user || isReduction(user) || user.getNumResults() != 1)
    return;

  AffineMap read = user.getMatchingIndexingMap(&*generic->use_begin());
  AffineMap written = user.getIndexingMapsArray().back();
  if (read.isPermutation() && written.isPermutation() && read != written)
    permuteResult(generic, written.compose(inversePermutation(read)));
}

class LayoutChooser {
public:
  void visit(Operation *op) {
    if (auto reshape = dyn_cast<tg::ReshapeOp>(op))
      followReshape(reshape);
    else if (isa<tensor::ExtractSliceOp>(op) && features_.contains(op->getOperand(0)))
      features_[op->getResult(0)] = features_.lookup(op->getOperand(0));
    else if (auto generic = dyn_cast<linalg::GenericOp>(op);
             generic && generic.getNumResults() == 1)
      visitGeneric(generic);
  }

private:
  /// Features survive a reshape that keeps them as one dimension.
  void followReshape(tg::ReshapeOp reshape) {
    auto found = features_.find(reshape.getSource());
    if (found == features_.end())
      return;
    auto placeOf = [](ArrayRef<int64_t> shape, size_t dimension) {
      ArrayRef<int64_t> inner = shape.drop_front(dimension + 1);
      return std::pair(shape[dimension],
                       ShapedType::isDynamicShape(inner) ? -1 : ShapedType::getNumElements(inner));
    };
    auto wanted = placeOf(shapeOf(reshape.getSource()), found->second);
    for (size_t dimension = 0; dimension < shapeOf(reshape).size(); ++dimension)
      if (placeOf(shapeOf(reshape), dimension) == wanted)
        features_[reshape] = dimension;
  }

  std::optional<unsigned> inheritedFeatures(linalg::GenericOp generic) {
    if (matchContraction(generic))
      return std::nullopt;
    for (OpOperand *input : generic.getDpsInputOperands())
      if (auto found = features_.find(input->get()); found != features_.end())
        if (auto loop = dyn_cast<AffineDimExpr>(
                generic.getMatchingIndexingMap(input).getResult(found->second)))
          return loop.getPosition();

    // Padding, concatenation and resizing extract from a tensor of their own rank.
    std::optional<unsigned> loop;
    generic.walk([&](tensor::ExtractOp extract) {
      auto found = features_.find(extract.getTensor());
      if (found != features_.end() && extract.getIndices().size() == generic.getNumLoops())
        loop = found->second;
    });
    return loop;
  }

  void visitGeneric(linalg::GenericOp generic) {
    std::optional<unsigned> loop = convolutionFeatures(generic);
    bool isConvolution = loop.has_value();
    if (!loop)
      loop = inheritedFeatures(generic);
    OpResult result = generic->getResult(0);
    std::optional<unsigned> dimension =
        loop ? generic.getIndexingMapMatchingResult(result).getResultPosition(
                   getAffineDimExpr(*loop, generic.getContext()))
             : std::nullopt;
    if (!dimension)
      return;

    bool isView = costOf(generic) == Cost::Free && !isReduction(generic);
    bool stays = isView || isInnermost(result, *dimension);
    features_[stays ? result : permuteResult(generic, withInnermost(result, *dimension))] =
        *dimension;
    if (isConvolution)
      permuteDepthwiseFilter(generic, *loop);
  }

  /// For each tensor that has features, their dimension.
  DenseMap<Value, unsigned> features_;
};

} // namespace

LogicalResult chooseLayouts(ModuleOp module) {
  module.walk(absorbTranspose);

  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) { ops.push_back(op); });

  LayoutChooser chooser;
  for (Operation *op : ops)
    chooser.visit(op);
  return success();
}

} // namespace tegula
