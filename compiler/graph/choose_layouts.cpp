// Convolutions are fastest with their features innermost: the vectors of a register tile then run
// along packed weights, and a window's row is one run of memory.
//
// One walk follows the feature dimension from each convolution through the ops after it. An op
// whose features are not innermost writes its result with them moved there, and a transposing view
// gives its users the shape that they had. Fusion inlines the views, and they cancel in the index
// arithmetic, so a whole network changes its layout without a single copy.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/depthwise.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

/// Fewer features do not fill a vector, and are better left to the pixels.
constexpr int64_t kFewestFeatures = 8;

ArrayRef<int64_t> shapeOf(Value tensor) {
  return tensorType(tensor).getShape();
}

/// The loop over the output features of a convolution: the largest one that its filter has.
std::optional<unsigned> convolutionFeatures(linalg::GenericOp generic) {
  OpOperand *filter = convolutionFilter(generic);
  if (!filter)
    return std::nullopt;
  OpOperand *image = generic.getDpsInputOperand(1 - filter->getOperandNumber());

  // Features within a group come before groups, which are only the features of a depthwise filter.
  std::optional<unsigned> best;
  for (unsigned loop : parallelLoops(generic))
    if (generic.getMatchingIndexingMap(filter).isFunctionOfDim(loop) &&
        staticExtent(generic, loop).value_or(kFewestFeatures) >= kFewestFeatures &&
        (!best || !generic.getMatchingIndexingMap(image).isFunctionOfDim(loop)))
      best = loop;
  return best;
}

/// Has `generic` write its result in another order. Returns the view that stands for the old one.
Value permuteResult(linalg::GenericOp generic, AffineMap forward) {
  OpOperand &output = *generic.getDpsInitOperand(0);
  permuteOperand(output, forward, output.get().getLoc());

  Value result = generic.getResult(0);
  result.setType(output.get().getType());
  ImplicitLocOpBuilder builder(generic.getLoc(), generic->getNextNode());
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
  Value view = makeTranspose(builder, result, inversePermutation(forward)).getResult(0);
  for (OpOperand *use : uses)
    use->set(view);
  return view;
}

bool isInnermost(Value tensor, unsigned dimension) {
  return llvm::all_of(shapeOf(tensor).drop_front(dimension + 1),
                      [](int64_t size) { return size == 1; });
}

/// A depthwise convolution is no contraction once its features are innermost. Its vectors run along
/// those of the filter too, which are moved there ahead of any call.
void permuteDepthwiseFilter(linalg::GenericOp generic, unsigned features) {
  OpOperand &filter = *convolutionFilter(generic);
  std::optional<unsigned> dimension = dimensionAlong(filter, features);
  if (matchContraction(generic) || !dimension || isInnermost(filter.get(), *dimension))
    return;
  permuteOperand(filter, withInnermost(filter.get(), *dimension), filter.get().getLoc())
      ->setAttr(kPackAttr, UnitAttr::get(generic.getContext()));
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
        loop ? dimensionAlong(*generic.getDpsInitOperand(0), *loop) : std::nullopt;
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
