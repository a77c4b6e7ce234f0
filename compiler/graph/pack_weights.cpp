// A matmul reads its weights in panels: a few vectors of columns, for one step of depth after
// another. Stored that way, a panel is one stream of memory.
//
//     weights[k, n]  =  packed[n / width, k, n % width]
//
// The rewrite says just that. It puts a packing op after the constant, which constant evaluation
// runs, and a view that undoes it before the matmul. So the program means what it did, and no later
// stage knows of layouts: fusion inlines the view, and the index arithmetic cancels.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/register_tile.h"
#include "compiler/ir/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <map>

using namespace mlir;

namespace tegula {
namespace {

/// The packed tensor has the dimensions of `order`, then one of `width` for the columns of a panel.
struct Layout {
  /// Dimensions of the weights, outermost first. That of the columns counts panels.
  SmallVector<unsigned> order;
  unsigned columns = 0;
  int64_t width = 1;

  bool operator<(const Layout &other) const {
    return std::tie(order, columns, width) < std::tie(other.order, other.columns, other.width);
  }
};

/// Whether `weights` are a splat or a broadcast, which packing would write out in full.
bool isGenerated(Value weights) {
  if (SplatElementsAttr splat; matchPattern(weights, m_Constant(&splat)))
    return true;
  auto generic = weights.getDefiningOp<linalg::GenericOp>();
  return generic && !isReduction(generic) &&
         llvm::none_of(generic.getDpsInputOperands(), [&](OpOperand *input) {
           return generic.getMatchingIndexingMap(input).isPermutation();
         });
}

/// Looks through a conversion, so that narrow weights stay narrow.
OpOperand &storedOperand(OpOperand &operand) {
  auto convert = operand.get().getDefiningOp<linalg::GenericOp>();
  if (!convert || !convert->hasOneUse() || convert.getNumDpsInputs() != 1 ||
      !llvm::all_of(convert.getIndexingMapsArray(), std::mem_fn(&AffineMap::isIdentity)))
    return operand;
  OpOperand &input = *convert.getDpsInputOperand(0);
  bool widens = elementSizeBytes(getElementTypeOrSelf(input.get())) <
                elementSizeBytes(getElementTypeOrSelf(operand.get()));
  return widens ? input : operand;
}

std::optional<Layout> chooseLayout(linalg::GenericOp generic, const Contraction &contraction,
                                   const Target &target) {
  OpOperand *weights = contraction.columns.operand;
  AffineMap map = generic.getMatchingIndexingMap(weights);
  auto type = cast<RankedTensorType>(weights->get().getType());
  if (!map.isProjectedPermutation() || !type.hasStaticShape() || type.getNumElements() == 0)
    return std::nullopt;

  Layout layout;
  for (ArrayRef<unsigned> loops :
       {ArrayRef(contraction.batchLoops), ArrayRef(contraction.columns.loops),
        ArrayRef(contraction.depthLoops)})
    for (unsigned loop : loops)
      if (auto dimension = map.getResultPosition(getAffineDimExpr(loop, map.getContext())))
        layout.order.push_back(*dimension);

  SmallVector<unsigned> columnLoops = llvm::filter_to_vector(
      contraction.columns.loops, [&](unsigned loop) { return staticExtent(generic, loop) != 1; });
  layout.columns = *map.getResultPosition(getAffineDimExpr(columnLoops.back(), map.getContext()));
  int64_t columns = type.getDimSize(layout.columns);
  layout.width =
      panelColumns(target, elementSizeBytes(getElementTypeOrSelf(generic.getResult(0))), columns);

  // Vectors run on from one column dimension into the next, and padding would come between.
  if (columnLoops.size() > 1 && columns % layout.width != 0)
    return std::nullopt;
  // Padding a matrix of very few columns costs more than its layout gains.
  if (2 * columns <= layout.width)
    return std::nullopt;
  return layout;
}

Value pack(ImplicitLocOpBuilder &builder, Value weights, const Layout &layout) {
  auto type = cast<RankedTensorType>(weights.getType());
  int64_t columns = type.getDimSize(layout.columns);
  SmallVector<int64_t> shape;
  for (unsigned dimension : layout.order)
    shape.push_back(dimension == layout.columns ? llvm::divideCeilSigned(columns, layout.width)
                                                : type.getDimSize(dimension));
  shape.push_back(layout.width);

  auto body = [&](ValueRange) -> Value {
    SmallVector<Value> position(type.getRank());
    for (auto [loop, dimension] : llvm::enumerate(layout.order))
      position[dimension] = linalg::IndexOp::create(builder, loop);
    Value &column = position[layout.columns];
    column = arith::MulIOp::create(builder, column,
                                   arith::ConstantIndexOp::create(builder, layout.width));
    column = arith::AddIOp::create(builder, column,
                                   linalg::IndexOp::create(builder, layout.order.size()));
    // The last panel is filled up with its last column.
    if (columns % layout.width != 0)
      column = arith::MinUIOp::create(builder, column,
                                      arith::ConstantIndexOp::create(builder, columns - 1));
    return tensor::ExtractOp::create(builder, weights, position);
  };
  linalg::GenericOp packed = makeElementwise(builder, shape, type.getElementType(), {}, {}, body);
  packed->setAttr(kPackAttr, builder.getUnitAttr());
  return packed.getResult(0);
}

Value unpack(ImplicitLocOpBuilder &builder, Value packed, RankedTensorType type,
             const Layout &layout) {
  SmallVector<AffineExpr> position;
  for (unsigned dimension : layout.order) {
    AffineExpr index = builder.getAffineDimExpr(dimension);
    position.push_back(dimension == layout.columns ? index.floorDiv(layout.width) : index);
  }
  position.push_back(builder.getAffineDimExpr(layout.columns) % layout.width);

  AffineMap map = AffineMap::get(type.getRank(), 0, position, builder.getContext());
  linalg::GenericOp view =
      makeElementwise(builder, type.getShape(), type.getElementType(), packed, {map},
                      [](ValueRange arguments) { return arguments.front(); });
  view->setAttr(kUnpackAttr, builder.getUnitAttr());
  return view.getResult(0);
}

class WeightPacker {
public:
  /// Makes `use`, which is in or of `hostOp`, read packed weights.
  void redirect(OpOperand &use, const Layout &layout, Operation *hostOp) {
    Value weights = use.get();
    ImplicitLocOpBuilder builder(hostOp->getLoc(), hostOp);
    Value &packed = packed_[weights][layout];
    if (!packed) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointAfterValue(weights);
      packed = pack(builder, weights, layout);
    }
    use.set(unpack(builder, packed, cast<RankedTensorType>(weights.getType()), layout));
  }

  /// A table that is both multiplied with and gathered from, a tied embedding, is stored once.
  void redirectGathers() {
    for (auto &[weights, layouts] : packed_) {
      SmallVector<OpOperand *> uses(llvm::make_pointer_range(Value(weights).getUses()));
      for (OpOperand *use : uses) {
        auto gather = use->getOwner()->getParentOfType<linalg::GenericOp>();
        if (isa<tensor::ExtractOp>(use->getOwner()) && gather && !gather->hasAttr(kPackAttr))
          redirect(*use, layouts.begin()->first, gather);
      }
    }
  }

private:
  llvm::MapVector<Value, std::map<Layout, Value>> packed_;
};

} // namespace

LogicalResult packWeights(ModuleOp module, const Target &target) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<linalg::GenericOp> generics;
  module.walk([&](linalg::GenericOp generic) { generics.push_back(generic); });

  WeightPacker packer;
  for (linalg::GenericOp generic : generics) {
    std::optional<Contraction> contraction = matchContraction(generic);
    if (!contraction || constants.contains(generic.getResult(0)))
      continue;
    OpOperand &weights = storedOperand(*contraction->columns.operand);
    if (!constants.contains(weights.get()) || isGenerated(weights.get()))
      continue;
    if (std::optional<Layout> layout = chooseLayout(generic, *contraction, target))
      packer.redirect(weights, *layout, weights.getOwner());
  }
  packer.redirectGathers();
  return success();
}

} // namespace tegula
