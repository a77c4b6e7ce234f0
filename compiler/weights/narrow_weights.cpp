#include "compiler/weights/narrow_weights.h"

#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"
#include "compiler/weights/decoder_body.h"
#include "compiler/weights/grouped.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/TypeUtilities.h>

#include <numeric>

using namespace mlir;

namespace tegula {
namespace {

using Node = Dequantization::Node;

Value integer(ImplicitLocOpBuilder &builder, int64_t number, int64_t bits) {
  return arith::ConstantIntOp::create(builder, number, bits);
}

Value copyElement(ValueRange arguments) {
  return arguments.front();
}

SmallVector<int64_t> storedShape(const Dequantization &found, const Node &leaf) {
  SmallVector<int64_t> shape = leaf.shape;
  shape[found.depth] /= found.encodingOf(leaf).codesInBundle;
  return shape;
}

/// `leaf` as a vector. An operand that is read at a bare loop index must be as long as that loop.
Value flattenAsFarAsRead(ImplicitLocOpBuilder &builder, const Node &leaf) {
  int64_t length = tensorType(leaf.tensor).getNumElements();
  Value flat = reshape(builder, leaf.tensor, length);
  auto loop = dyn_cast<AffineDimExpr>(leaf.offset);
  if (!loop || leaf.shape[loop.getPosition()] == length)
    return flat;
  auto only = [&](int64_t number) {
    return SmallVector<OpFoldResult>{builder.getIndexAttr(number)};
  };
  return tensor::ExtractSliceOp::create(builder, flat, only(0),
                                        only(leaf.shape[loop.getPosition()]), only(1));
}

/// A copy of `leaf` in its stored shape.
Value arrange(ImplicitLocOpBuilder &builder, const Dequantization &found, const Node &leaf) {
  Encoding encoding = found.encodingOf(leaf);
  int64_t count = encoding.codesInBundle;
  AffineExpr depth = builder.getAffineDimExpr(found.depth);
  SmallVector<AffineMap> maps = llvm::map_to_vector(llvm::seq(count), [&](int64_t part) {
    return AffineMap::get(leaf.shape.size(), 0, leaf.offset.replace(depth, depth * count + part));
  });

  auto joinCodes = [&](ValueRange arguments) {
    Value joined = integer(builder, 0, encoding.bundleBits());
    for (int64_t part = 0; part < count; ++part) {
      Value code = builder.createOrFold<arith::BitcastOp>(builder.getIntegerType(encoding.codeBits),
                                                          arguments[part]);
      code = arith::ExtUIOp::create(builder, joined.getType(), code);
      code = arith::ShLIOp::create(builder, code,
                                   integer(builder, encoding.shiftOf(part), encoding.bundleBits()));
      joined = arith::OrIOp::create(builder, joined, code);
    }
    return joined;
  };
  SmallVector<Value> inputs(count, flattenAsFarAsRead(builder, leaf));
  SmallVector<int64_t> shape = storedShape(found, leaf);
  if (count == 1)
    return makeElementwise(builder, shape, getElementTypeOrSelf(leaf.tensor), inputs, maps,
                           copyElement)
        .getResult(0);
  return makeElementwise(builder, shape, builder.getIntegerType(encoding.bundleBits()), inputs,
                         maps, joinCodes)
      .getResult(0);
}

/// Where a decoder of that `rank` reads the stored form of `leaf`, for the weight at `step`.
AffineMap mapOf(const Dequantization &found, const Node &leaf, size_t rank, AffineExpr step) {
  MLIRContext *context = step.getContext();
  SmallVector<AffineExpr> position;
  for (auto [dimension, size] : llvm::enumerate(leaf.shape))
    position.push_back(size == 1 ? getAffineConstantExpr(0, context)
                                 : getAffineDimExpr(dimension, context));
  if (leaf.shape[found.depth] != 1)
    position[found.depth] = step.floorDiv(leaf.period * found.encodingOf(leaf).codesInBundle);
  return AffineMap::get(rank, 0, position, context);
}

/// Whether a number of `type` can be so small that its product with an ordinary one underflows.
bool canBeTiny(Type type) {
  auto number = dyn_cast<FloatType>(type);
  return number && APFloat::semanticsMinExponent(number.getFloatSemantics()) < -32;
}

/// Whether any of `sources`, in the body of `decoder`, can change along `dimension`.
bool changesAlong(linalg::GenericOp decoder, llvm::SetVector<Value> sources, unsigned dimension) {
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (OpOperand *operand = operandOf(sources[next])) {
      if (decoder.getMatchingIndexingMap(operand).isFunctionOfDim(dimension))
        return true;
    } else if (auto index = dyn_cast_if_present<linalg::IndexOp>(op)) {
      if (index.getDim() == dimension)
        return true;
    } else if (op) {
      sources.insert_range(op->getOperands());
    }
  }
  return false;
}

/// Notes a last multiplication that the steps of a group share. Codes that can be tiny must be
/// scaled one by one, as their products could underflow first.
void findScale(linalg::GenericOp decoder, unsigned steps, Encoding &encoding) {
  auto scaling = yieldedFor(decoder.getResult(0)).getDefiningOp<arith::MulFOp>();
  for (int64_t number = 0; scaling && number < 2; ++number) {
    llvm::SetVector<Value> shared;
    shared.insert(scaling->getOperand(number));
    for (Value stored : decoder.getRegionInputArgs())
      if (canBeTiny(stored.getType()))
        shared.insert(stored);
    if (changesAlong(decoder, shared, steps))
      continue;

    encoding.scaleOperand = number;
    encoding.groupDimensions =
        llvm::filter_to_vector(llvm::seq<int64_t>(decoder.getNumLoops()), [&](int64_t dimension) {
          return changesAlong(decoder, shared, dimension);
        });
  }
}

/// The dimensions along which `node` changes, outermost in its memory first. Nothing unless the
/// weights read each of its elements at just one position.
std::optional<SmallVector<unsigned>> memoryOrder(const Node &node) {
  SmallVector<unsigned> order;
  for (auto [dimension, stride] : llvm::enumerate(node.strides))
    if (stride != 0)
      order.push_back(dimension);
  llvm::sort(order, [&](unsigned left, unsigned right) {
    return node.strides[left] > node.strides[right];
  });

  int64_t elements = 1;
  for (unsigned dimension : llvm::reverse(order)) {
    if (node.strides[dimension] != elements)
      return std::nullopt;
    elements *= node.shape[dimension];
  }
  if (order.empty() || elements != cast<RankedTensorType>(node.tensor.getType()).getNumElements())
    return std::nullopt;
  return order;
}

/// Gives the contraction that reads `weights` one more loop, for the steps of a group.
void splitDepth(OpOperand &weights, unsigned dimension, int64_t group) {
  auto generic = cast<linalg::GenericOp>(weights.getOwner());
  Builder builder(generic);
  unsigned loops = generic.getNumLoops();
  AffineExpr depth = generic.getMatchingIndexingMap(&weights).getResult(dimension);
  AffineExpr step = builder.getAffineDimExpr(loops);

  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  for (auto [number, map] : llvm::enumerate(maps)) {
    map = AffineMap::get(loops + 1, 0, map.getResults(), builder.getContext());
    map = number == weights.getOperandNumber()
              ? map.insertResult(step, map.getNumResults())
              : map.replace(depth, depth * group + step, loops + 1, 0);
  }
  generic.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));

  SmallVector<Attribute> iterators(generic.getIteratorTypes().getValue());
  iterators.push_back(
      linalg::IteratorTypeAttr::get(builder.getContext(), utils::IteratorType::reduction));
  generic.setIteratorTypesAttr(builder.getArrayAttr(iterators));
}

} // namespace

Value NarrowWeightPacker::readLeaf(ImplicitLocOpBuilder &builder, const Dequantization &found,
                                   const Node &leaf, const Layout &layout) {
  SmallVector<int64_t> shape = storedShape(found, leaf);
  bool hasPanels = !layout.order.empty() && leaf.shape[layout.columns] != 1;
  Value &stored = stored_[{leaf.tensor.getAsOpaquePointer(), leaf.offset.getAsOpaquePointer(),
                           found.encodingOf(leaf).slots, shape, layout}];
  if (!stored) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfterValue(leaf.tensor);
    stored = arrange(builder, found, leaf);
    if (hasPanels)
      stored = pack(builder, stored, layout);
    else
      stored.getDefiningOp()->setAttr(kPackAttr, builder.getUnitAttr());
  }
  auto type = RankedTensorType::get(shape, getElementTypeOrSelf(stored));
  return hasPanels ? unpack(builder, stored, type, layout) : stored;
}

/// The node `wanted`, along the dimensions of the weights. Its depth counts groups of `groupSteps`.
/// If `shape` has one more dimension, that is the steps of a group.
Value NarrowWeightPacker::decode(ImplicitLocOpBuilder &builder, const Dequantization &found,
                                 size_t wanted, ArrayRef<int64_t> shape, int64_t groupSteps,
                                 const Layout &layout, std::optional<WholeCodes> whole) {
  SmallVector<size_t> leaves = found.nodesBehind(wanted);
  bool onlyWidens = llvm::all_of(leaves, [&](size_t number) {
    const Node &node = found.nodes[number];
    return node.isLeaf() || costOf(node.tensor.getDefiningOp()) == Cost::Free;
  });
  llvm::erase_if(leaves, [&](size_t number) { return !found.nodes[number].isLeaf(); });

  // A leaf that a whole group shares is not told the step, so that it is seen not to change.
  bool isSplit = shape.size() > found.shape().size();
  unsigned steps = isSplit ? shape.size() - 1 : found.depth;
  auto needsStep = [&](const Node &leaf) { return isSplit && leaf.period % groupSteps != 0; };

  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  Encoding encoding{.slots = found.slots, .panelColumns = layout.width};
  for (size_t number : leaves) {
    const Node &leaf = found.nodes[number];
    AffineExpr step = builder.getAffineDimExpr(found.depth) * groupSteps;
    inputs.push_back(readLeaf(builder, found, leaf, layout));
    maps.push_back(mapOf(found, leaf, shape.size(),
                         needsStep(leaf) ? step + builder.getAffineDimExpr(steps) : step));
    if (leaf.period != 1)
      continue;
    if (leaf.shape[layout.columns] != 1)
      encoding.codeBits += found.encodingOf(leaf).codeBits;
    encoding.codesInBundle = std::max(encoding.codesInBundle,
                                      std::gcd(found.encodingOf(leaf).codesInBundle, shape[steps]));
  }
  encoding.isBare =
      onlyWidens && leaves.size() == 1 && encoding.codesInBundle > 1 && found.slots == 1 &&
      encoding.codesInBundle == found.encodingOf(found.nodes[leaves.front()]).codesInBundle;

  auto placeOf = [&](const Node &leaf) -> Value {
    auto index = [&](int64_t value) { return arith::ConstantIndexOp::create(builder, value); };
    Value step = linalg::IndexOp::create(builder, found.depth);
    step = builder.createOrFold<arith::MulIOp>(step, index(groupSteps));
    if (needsStep(leaf))
      step = arith::AddIOp::create(builder, step, linalg::IndexOp::create(builder, steps));
    return builder.createOrFold<arith::DivUIOp>(step, index(leaf.period));
  };
  auto writeBody = [&](ValueRange arguments) {
    DecoderBody body(builder, found);
    SmallVector<Value> stepwise;
    SmallVector<Value> shared;
    for (auto [number, argument] : llvm::zip_first(leaves, arguments)) {
      const Node &leaf = found.nodes[number];
      if (found.encodingOf(leaf).codesInBundle == 1)
        body.addLeaf(number, argument);
      else
        body.addBundledLeaf(number, argument, placeOf(leaf));
      (leaf.period == 1 ? stepwise : shared).push_back(argument);
    }
    Value weight = body.elementOf(wanted);
    return whole ? writeAsGrouped(builder, weight, stepwise, shared) : weight;
  };
  linalg::GenericOp decoder = makeElementwise(
      builder, shape, getElementTypeOrSelf(found.nodes[wanted].tensor), inputs, maps, writeBody);

  findScale(decoder, steps, encoding);
  encoding.whole = whole;
  if (encoding.whole)
    for (int64_t &plane : encoding.whole->planes)
      plane = llvm::find(leaves, plane) - leaves.begin();
  setEncoding(decoder, encoding);
  return decoder.getResult(0);
}

/// A tied embedding is stored once, whether its rows are picked before or after they are widened.
void NarrowWeightPacker::redirectGathers(const Dequantization &found, size_t number,
                                         const Layout &layout) {
  const Node &node = found.nodes[number];
  std::optional<SmallVector<unsigned>> order = memoryOrder(node);
  if (!order)
    return;

  SmallVector<OpOperand *> uses(llvm::make_pointer_range(node.tensor.getUses()));
  for (OpOperand *use : uses) {
    auto gather = use->getOwner()->getParentOfType<linalg::GenericOp>();
    if (!isa<tensor::ExtractOp>(use->getOwner()) || !gather || gather->hasAttr(kPackAttr) ||
        constants_.contains(gather.getResult(0)))
      continue;

    ImplicitLocOpBuilder builder(gather.getLoc(), gather);
    SmallVector<int64_t> shape;
    SmallVector<AffineExpr> position(node.shape.size(), builder.getAffineConstantExpr(0));
    for (unsigned dimension : *order) {
      position[dimension] = builder.getAffineDimExpr(shape.size());
      shape.push_back(node.shape[dimension]);
    }
    Value decoded = decode(builder, found, number, node.shape, node.period, layout);
    AffineMap map = AffineMap::get(shape.size(), 0, position, builder.getContext());
    linalg::GenericOp view =
        makeElementwise(builder, shape, getElementTypeOrSelf(decoded), decoded, {map}, copyElement);
    setEncoding(view, {.isPlain = true});
    use->set(reshape(builder, view.getResult(0),
                     cast<RankedTensorType>(node.tensor.getType()).getShape()));
  }
}

bool NarrowWeightPacker::redirect(OpOperand &weights, const Layout &layout, int64_t stepsAtOnce,
                                  const std::optional<RoundedGroups> &activations) {
  auto generic = cast<linalg::GenericOp>(weights.getOwner());
  AffineMap map = generic.getMatchingIndexingMap(&weights);
  ArrayRef<int64_t> shape = generic.getShape(&weights);
  SmallVector<unsigned> depths = llvm::filter_to_vector(layout.order, [&](unsigned dimension) {
    return shape[dimension] != 1 &&
           llvm::is_contained(reductionLoops(generic), map.getDimPosition(dimension));
  });
  std::optional<Dequantization> found =
      depths.empty() ? std::nullopt : findDequantization(weights.get(), depths.back(), stepsAtOnce);
  if (!found)
    return false;

  std::optional<WholeCodes> whole;
  if (std::optional<GroupedWeights> grouped = activations ? findGroups(*found) : std::nullopt;
      grouped && grouped->groupSteps == activations->groupSteps) {
    whole = grouped->codes;
    found->groupSteps = grouped->groupSteps;
    found->slots = activations->slots();
  }

  SmallVector<int64_t> decoded(shape);
  bool isSplit = found->groupSteps != shape[found->depth];
  if (isSplit) {
    splitDepth(weights, found->depth, found->groupSteps);
    decoded[found->depth] /= found->groupSteps;
    decoded.push_back(found->groupSteps);
  }
  ImplicitLocOpBuilder builder(generic.getLoc(), generic);
  weights.set(decode(builder, *found, found->nodes.size() - 1, decoded,
                     isSplit ? found->groupSteps : 1, layout, whole));
  for (size_t number = 0; number < found->nodes.size(); ++number)
    redirectGathers(*found, number, layout);
  return true;
}

void NarrowWeightPacker::redirectTable(Value table) {
  if (auto found = findDequantization(table, tensorType(table).getRank() - 1))
    redirectGathers(*found, found->nodes.size() - 1, Layout());
}

} // namespace tegula
