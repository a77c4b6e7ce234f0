// Chooses which operands of contractions are stored in panels (panels.h), and how.
#include "compiler/graph/filters.h"
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/pad_features.h"
#include "compiler/ir/analysis/depthwise.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/schedule/gpu/warpgroups.h"
#include "compiler/schedule/register_tile.h"
#include "compiler/weights/narrow_weights.h"
#include "compiler/weights/panels.h"
#include "compiler/weights/picks.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <map>

using namespace mlir;

namespace tegula {
namespace {

/// Whether `weights` are a splat or a broadcast, which packing would write out in full.
bool isGenerated(Value weights) {
  if (SplatElementsAttr splat; matchPattern(weights, m_Constant(&splat)))
    return true;
  auto generic = weights.getDefiningOp<linalg::GenericOp>();
  return generic && !isReduction(generic) &&
         llvm::all_of(generic.getDpsInputOperands(), [&](OpOperand *input) {
           AffineMap map = generic.getMatchingIndexingMap(input);
           return !map.isPermutation() && map.isProjectedPermutation(/*allowZeroInResults=*/true);
         });
}

std::optional<Layout> chooseLayout(linalg::GenericOp generic, const Contraction &contraction,
                                   const Machine &machine) {
  OpOperand *weights = contraction.columns.operand;
  AffineMap map = generic.getMatchingIndexingMap(weights);
  auto type = tensorType(weights->get());
  if (!map.isProjectedPermutation() || !type.hasStaticShape() || type.getNumElements() == 0)
    return std::nullopt;

  Layout layout;
  for (ArrayRef<unsigned> loops :
       {ArrayRef(contraction.batchLoops), ArrayRef(contraction.columns.loops),
        ArrayRef(contraction.depthLoops)})
    for (unsigned loop : loops)
      if (auto dimension = dimensionAlong(*weights, loop))
        layout.order.push_back(*dimension);

  SmallVector<unsigned> columnLoops = llvm::filter_to_vector(
      contraction.columns.loops, [&](unsigned loop) { return staticExtent(generic, loop) != 1; });
  if (columnLoops.empty())
    return std::nullopt;
  layout.columns = *dimensionAlong(*weights, columnLoops.back());
  int64_t columns = type.getDimSize(layout.columns);
  layout.width =
      panelColumns(machine, elementSizeBytes(getElementTypeOrSelf(generic.getResult(0))), columns);
  if (machine.hasWarpgroupProducts && isa<Float16Type, BFloat16Type>(type.getElementType()))
    layout.width = gpu::kRunFactors;

  // Vectors run on from one column dimension into the next, and padding would come between.
  if (columnLoops.size() > 1 && columns % layout.width != 0)
    return std::nullopt;
  // Padding a matrix of very few columns costs more than its layout gains.
  if (2 * columns <= layout.width)
    return std::nullopt;
  return layout;
}

/// The constant tables of codes under a byte that are still gathered from as they are.
llvm::SetVector<Value> findNarrowTables(ModuleOp module, const llvm::DenseSet<Value> &constants) {
  llvm::SetVector<Value> tables;
  module.walk([&](tensor::ExtractOp extract) {
    RankedTensorType type = extract.getTensor().getType();
    if (constants.contains(extract.getTensor()) && type.hasStaticShape() && type.getRank() > 0 &&
        type.getNumElements() > 0 &&
        encodingOfCodes(type.getElementType(), kBundleBits).codeBits < 8)
      tables.insert(extract.getTensor());
  });
  return tables;
}

/// Stores a depthwise filter that has its window innermost with its features there instead.
void turnFilter(linalg::GenericOp generic, OpOperand &filter) {
  std::optional<unsigned> features = dimensionAlong(filter, parallelLoops(generic).back());
  if (!features || !tensorType(filter.get()).hasStaticShape() ||
      !isReducedInnermost(generic, filter))
    return;
  permuteOperand(filter, withInnermost(filter.get(), *features), generic.getLoc())
      ->setAttr(kPackAttr, UnitAttr::get(generic.getContext()));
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
    use.set(unpack(builder, packed, tensorType(weights), layout));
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

LogicalResult packWeights(ModuleOp module, const Machine &machine) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<linalg::GenericOp> generics;
  module.walk([&](linalg::GenericOp generic) { generics.push_back(generic); });

  WeightPacker packer;
  NarrowWeightPacker narrowPacker(constants);
  for (linalg::GenericOp generic : generics) {
    std::optional<Contraction> contraction = matchContraction(generic);
    if (constants.contains(generic.getResult(0)))
      continue;
    if (OpOperand *filter = depthwiseFilter(generic);
        filter && constants.contains(filter->get()) && !isGenerated(filter->get()))
      turnFilter(generic, *filter);
    if (!contraction)
      continue;
    OpOperand &weights = *contraction->columns.operand;
    SeenThroughPick experts(weights, constants);
    if (!constants.contains(weights.get()) && !machine.isGpu() && !machine.isInterpreted)
      if (std::optional<Layout> layout = chooseLayout(generic, *contraction, machine))
        packInEachCall(generic, *contraction, *layout);
    if (!constants.contains(weights.get()) || isGenerated(weights.get()))
      continue;
    int64_t steps = experts.isPicked() ? 1 : stepsAtOnce(generic, *contraction, machine);
    if (machine.isGpu() && storedBitsOf(weights.get()) < 16)
      steps = kBundleBits / 8;
    if (!machine.isGpu() || contraction->columns.factor.getType().isInteger())
      padFeatures(generic, *contraction, steps);
    std::optional<Layout> layout = chooseLayout(generic, *contraction, machine);
    std::optional<RoundedGroups> activations = roundedGroupsOf(contraction->rows.operand->get());
    // A GPU takes bytes of weights by the word, also for activations of 16 bits.
    if (activations && machine.isGpu())
      activations->codeBits = 8;
    if (layout && !narrowPacker.redirect(weights, *layout, steps, activations))
      packer.redirect(weights, *layout, weights.getOwner());
  }
  packer.redirectGathers();
  for (Value table : findNarrowTables(module, constants))
    narrowPacker.redirectTable(table);
  return success();
}

} // namespace tegula
