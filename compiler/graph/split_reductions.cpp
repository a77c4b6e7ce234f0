// A reduction with few results runs on few cores, however long it is. This cuts one of its loops
// into parts, which are reduced side by side and then merged. The reduction itself goes on from
// there, over what no part has taken. Parts depend on the shapes alone, so the result does not
// depend on the number of threads.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/ir/analysis/attention.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/feeds_attention.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/schedule/split.h"
#include "compiler/weights/encoding.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

using Values = SmallVector<Value>;

/// How far back a slice is taken through elementwise ops. It bounds the recursion.
constexpr int kLongestChain = 64;

/// Whether it means the same on slices of its operands.
bool canSlice(linalg::GenericOp generic) {
  return !generic.hasIndexSemantics() && generic->getDiscardableAttrs().empty() &&
         generic.getIndexingMapsArray().back().isProjectedPermutation() &&
         llvm::all_of(generic.getIndexingMapsArray(),
                      [](AffineMap map) { return map.isProjectedPermutation(true); });
}

/// A reduction of whose totals an operand is made, as the weights of attention are. May be null.
linalg::GenericOp rowsBefore(linalg::GenericOp generic) {
  llvm::SetVector<Operation *> found;
  found.insert(generic);
  for (size_t next = 0; next < found.size(); ++next)
    for (OpOperand *operand : mappedOperands(found[next])) {
      Operation *source = operand->get().getDefiningOp();
      if (hasIndexMaps(source) && !isReduction(source))
        found.insert(source);
      else if (hasIndexMaps(source) && !matchContraction(cast<linalg::GenericOp>(source)))
        return cast<linalg::GenericOp>(source);
    }
  return nullptr;
}

/// Among the elementwise ops that only feed `reduction`, and so will run in its kernel.
int64_t countCostlyTerms(linalg::GenericOp reduction) {
  constexpr size_t kMostVisited = 64;
  StaticSize steps = staticExtent(reduction, llvm::to_vector(llvm::seq(reduction.getNumLoops())));
  SetVector<Operation *> ops;
  ops.insert(reduction);
  for (size_t next = 0; next < std::min(ops.size(), kMostVisited); ++next) {
    for (Value operand : ops[next]->getOperands()) {
      auto producer = operand.getDefiningOp<linalg::GenericOp>();
      if (producer && !isReduction(producer) &&
          staticExtent(producer, parallelLoops(producer)) == steps &&
          llvm::all_of(operand.getUsers(), [&](Operation *user) { return ops.contains(user); }))
        ops.insert(producer);
    }
  }
  return llvm::count_if(ops, [](Operation *op) { return costOf(op) == Cost::Costly; });
}

/// Nothing for an op that must stay whole.
std::optional<SplitFacts> factsOf(linalg::GenericOp generic, const Machine &machine,
                                  const llvm::DenseSet<Value> &constants) {
  StaticSize results = staticExtent(generic, parallelLoops(generic));
  if (!canSlice(generic) || constants.contains(generic.getResult(0)))
    return std::nullopt;

  // A dynamic batch may well be 1.
  SplitFacts facts{SplitFacts::Kind::DownColumns, 1, {}};
  for (unsigned loop : parallelLoops(generic))
    if (llvm::MulOverflow(facts.results, staticExtent(generic, loop).value_or(1), facts.results))
      return std::nullopt;
  facts.areResultsAssumed = !results;
  for (unsigned loop : reductionLoops(generic))
    facts.lengths.push_back(staticExtent(generic, loop));
  for (OpOperand *input : generic.getDpsInputOperands())
    if (isReducedInnermost(generic, *input))
      facts.kind = SplitFacts::Kind::AlongRows;
  std::optional<Contraction> contraction = matchContraction(generic);
  if (!contraction) {
    facts.costlyOps = countCostlyTerms(generic);
    facts.feedsAttention = feedsAttention(generic);
    return facts;
  }

  // Weights are split once they are packed. Attention is to be one kernel, which shares its keys
  // out by itself.
  linalg::GenericOp rows = rowsBefore(generic);
  bool staysWhole =
      rows && (generic.hasDynamicShape() || hasShapeOfAttention(generic, *contraction) ||
               (machine.isGpu() && feedsAttention(rows)));
  if (constants.contains(contraction->columns.operand->get()) || staysWhole)
    return std::nullopt;
  facts.kind = SplitFacts::Kind::Product;
  facts.rows = staticExtent(generic, contraction->rows.loops).value_or(0);
  facts.columns = staticExtent(generic, contraction->columns.loops).value_or(0);
  facts.factorBits =
      8 * elementSizeBytes(tensorType(contraction->columns.operand->get()).getElementType());
  return facts;
}

/// The dimension of `operand` whose outermost part `loop` counts, if the loop is nowhere else. The
/// inner part may be the steps of a group of weights.
std::optional<unsigned> dimensionLedBy(OpOperand &operand, unsigned loop) {
  auto generic = cast<linalg::GenericOp>(operand.getOwner());
  AffineMap map = generic.getMatchingIndexingMap(&operand);
  auto usesLoop = [&](AffineExpr index) { return index.isFunctionOfDim(loop); };
  if (llvm::count_if(map.getResults(), usesLoop) != 1)
    return std::nullopt;

  unsigned dimension = llvm::find_if(map.getResults(), usesLoop) - map.getResults().begin();
  SmallVector<int64_t> sizes = generic.getStaticLoopRanges();
  AffineExpr group = getAffineDimExpr(loop, map.getContext());
  AffineExpr step = getAffineDimExpr(sizes.size() - 1, map.getContext());
  bool isGrouped = map.getResult(dimension) == group * sizes.back() + step &&
                   generic.getShape(&operand)[dimension] == sizes[loop] * sizes.back();
  return isGrouped || map.getResult(dimension) == group ? std::optional(dimension) : std::nullopt;
}

/// The operands of `generic` for `count` steps of `loop`, from `first`. One that is computed for it
/// alone is computed for just those steps, so that it still fuses with its reader.
Values sliceOperands(ImplicitLocOpBuilder &builder, linalg::GenericOp generic, unsigned loop,
                     OpFoldResult first, OpFoldResult count, int depth = 0) {
  return llvm::map_to_vector(generic->getOpOperands(), [&](OpOperand &operand) -> Value {
    Value tensor = operand.get();
    std::optional<unsigned> dimension = dimensionAlong(operand, loop);
    if (!dimension)
      return tensor;

    auto source = tensor.getDefiningOp<linalg::GenericOp>();
    if (source && source->hasOneUse() && source.getNumResults() == 1 && !isReduction(source) &&
        source->getBlock() == generic->getBlock() && canSlice(source) && depth < kLongestChain) {
      Values operands = sliceOperands(builder, source, parallelLoops(source)[*dimension], first,
                                      count, depth + 1);
      return clone(builder, source, operands.back().getType(), operands)->getResult(0);
    }

    SmallVector<OpFoldResult> sizes = sizesOf(builder, tensor);
    SmallVector<OpFoldResult> offsets(sizes.size(), builder.getIndexAttr(0));
    SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
    offsets[*dimension] = first;
    sizes[*dimension] = count;
    return tensor::ExtractSliceOp::create(builder, tensor, offsets, sizes, strides);
  });
}

/// Reduces the `whole` operands with a new first loop over `parts`, each of `length` steps of
/// `loop`.
ValueRange reduceParts(ImplicitLocOpBuilder &builder, linalg::GenericOp generic, ValueRange whole,
                       unsigned loop, OpFoldResult parts, int64_t length) {
  AffineExpr part = builder.getAffineDimExpr(0);
  Values inputs;
  SmallVector<AffineMap> maps;
  for (OpOperand *input : generic.getDpsInputOperands()) {
    inputs.push_back(whole[input->getOperandNumber()]);
    maps.push_back(generic.getMatchingIndexingMap(input).shiftDims(1));
    if (std::optional<unsigned> dimension = dimensionLedBy(*input, loop)) {
      SmallVector<OpFoldResult> sizes = sizesOf(builder, inputs.back());
      int64_t steps = dimensionAlong(*input, loop) ? 1 : generic.getStaticLoopRanges().back();
      sizes[*dimension] = builder.getIndexAttr(length * steps);
      sizes.insert(sizes.begin() + *dimension, parts);
      auto [shape, dynamic] = decomposeMixedValues(sizes);
      Type type = tensorType(input->get()).clone(shape);
      inputs.back() = tg::ReshapeOp::create(builder, type, inputs.back(), dynamic);
      maps.back() = maps.back().insertResult(part, *dimension);
    }
  }

  Values starts;
  SmallVector<OpFoldResult> sizes = sizesOf(builder, generic.getOutputs().front());
  sizes.insert(sizes.begin(), parts);
  Reducer reducer = *matchReducer(generic);
  for (TypedAttr identity : reducer.identities) {
    auto fill = [&](ValueRange) { return arith::ConstantOp::create(builder, identity); };
    starts.push_back(
        makeElementwise(builder, sizes, identity.getType(), {}, {}, fill).getResult(0));
    maps.push_back(generic.getIndexingMapsArray().back().shiftDims(1).insertResult(part, 0));
  }

  SmallVector<utils::IteratorType> iterators = generic.getIteratorTypesArray();
  iterators.insert(iterators.begin(), utils::IteratorType::parallel);
  auto partial = linalg::GenericOp::create(builder, ValueRange(starts).getTypes(), inputs, starts,
                                           maps, iterators);
  builder.cloneRegionBefore(generic.getRegion(), partial.getRegion(), partial.getRegion().end());
  return partial.getResults();
}

ValueRange mergeParts(ImplicitLocOpBuilder &builder, linalg::GenericOp generic,
                      ValueRange partial) {
  AffineMap all = builder.getMultiDimIdentityMap(cast<ShapedType>(partial[0].getType()).getRank());
  SmallVector<AffineMap> maps(partial.size(), all);
  maps.append(partial.size(), all.dropResult(0));
  SmallVector<utils::IteratorType> iterators(all.getNumDims(), utils::IteratorType::parallel);
  iterators.front() = utils::IteratorType::reduction;

  auto copy = [&](Operation *op, ValueRange operands) {
    return clone(builder, op, op->getResultTypes(), operands)->getResult(0);
  };
  auto body = [&](OpBuilder &, Location, ValueRange arguments) {
    linalg::YieldOp::create(
        builder, matchReducer(generic)->merge(arguments.take_back(partial.size()),
                                              arguments.take_front(partial.size()), copy));
  };
  return linalg::GenericOp::create(builder, generic.getResultTypes(), partial, generic.getOutputs(),
                                   maps, iterators, body)
      .getResults();
}

void split(linalg::GenericOp generic, Split schedule) {
  ImplicitLocOpBuilder builder(generic.getLoc(), generic);
  unsigned loop = reductionLoops(generic)[schedule.loop];
  Value input;
  unsigned dimension = 0;
  (void)generic.mapIterationSpaceDimToOperandDim(loop, input, dimension);
  Value size = getValueOrCreateConstantIndexOp(builder, generic.getLoc(),
                                               sizesOf(builder, input)[dimension]);
  Value length = arith::ConstantIndexOp::create(builder, schedule.partLength);
  Value parts = builder.createOrFold<arith::DivSIOp>(size, length);
  Value taken = builder.createOrFold<arith::MulIOp>(parts, length);
  Value left = builder.createOrFold<arith::RemSIOp>(size, length);

  Values whole =
      sliceOperands(builder, generic, loop, builder.getIndexAttr(0), getAsOpFoldResult(taken));
  ValueRange partial =
      reduceParts(builder, generic, whole, loop, getAsOpFoldResult(parts), schedule.partLength);
  generic.getOutputsMutable().assign(mergeParts(builder, generic, partial));
  generic->setOperands(
      sliceOperands(builder, generic, loop, getAsOpFoldResult(taken), getAsOpFoldResult(left)));
}

/// The parts are views of the packed weights, which other products may read whole.
void splitWeightsOf(linalg::GenericOp generic, const Contraction &contraction,
                    const Machine &machine) {
  unsigned loop = contraction.depthLoops.front();
  std::optional<Decoder> decoder = decoderOf(contraction.columns.operand->get());
  if (!decoder || generic.hasDynamicShape() || generic.hasIndexSemantics() ||
      generic.getNumDpsInputs() != 2 || !generic->getDiscardableAttrs().empty() ||
      !generic.getIndexingMapsArray().back().isProjectedPermutation() ||
      !dimensionLedBy(*contraction.rows.operand, loop))
    return;

  auto extentOf = [&](ArrayRef<unsigned> loops) {
    return staticExtent(generic, loops).value_or(0);
  };
  int64_t parts = partsOfWeights(
      machine, {.rows = extentOf(contraction.batchLoops) * extentOf(contraction.rows.loops),
                .columns = extentOf(contraction.columns.loops),
                .groups = extentOf(loop),
                .groupSteps = extentOf(ArrayRef(contraction.depthLoops).drop_front()),
                .panelColumns = decoder->encoding.panelColumns,
                .codeBits = decoder->encoding.codeBits});
  if (parts == 1)
    return;

  ImplicitLocOpBuilder builder(generic.getLoc(), generic);
  ValueRange partial = reduceParts(builder, generic, generic.getInputs(), loop,
                                   builder.getIndexAttr(parts), extentOf(loop) / parts);
  generic->replaceAllUsesWith(mergeParts(builder, generic, partial));
  generic.erase();
}

void splitWhere(ModuleOp module, const Machine &machine,
                function_ref<bool(const SplitFacts &)> isWanted) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<std::pair<linalg::GenericOp, Split>> chosen;
  module.walk([&](linalg::GenericOp generic) {
    std::optional<SplitFacts> facts =
        matchReducer(generic) ? factsOf(generic, machine, constants) : std::nullopt;
    if (!facts || !isWanted(*facts))
      return;
    if (std::optional<Split> schedule = scheduleSplit(machine, *facts))
      chosen.emplace_back(generic, *schedule);
  });
  for (auto [generic, schedule] : chosen)
    split(generic, schedule);
}

} // namespace

LogicalResult splitWeights(ModuleOp module, const Machine &machine) {
  module.walk([&](linalg::GenericOp generic) {
    if (std::optional<Contraction> contraction = matchContraction(generic))
      splitWeightsOf(generic, *contraction, machine);
  });
  return success();
}

LogicalResult splitReductions(ModuleOp module, const Machine &machine) {
  splitWhere(module, machine, [](const SplitFacts &) { return true; });
  return success();
}

LogicalResult splitColumns(ModuleOp module, const Machine &machine) {
  // What an earlier split has left over of a dynamic length is dynamic too.
  splitWhere(module, machine, [](const SplitFacts &facts) {
    return facts.kind == SplitFacts::Kind::DownColumns &&
           !llvm::is_contained(facts.lengths, StaticSize());
  });
  return success();
}

} // namespace tegula
