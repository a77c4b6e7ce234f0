#include "compiler/weights/narrow_weights.h"

#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

using Node = Dequantization::Node;

Value integer(ImplicitLocOpBuilder &builder, int64_t number, int64_t bits = kBundleBits) {
  return arith::ConstantIntOp::create(builder, number, bits);
}

Value copyElement(ValueRange arguments) {
  return arguments.front();
}

/// That of the weights, with a size of 1 where `node` does not change.
SmallVector<int64_t> shapeOf(const Dequantization &found, const Node &node) {
  SmallVector<int64_t> shape = found.shape;
  for (auto [size, stride] : llvm::zip_equal(shape, node.strides))
    if (stride == 0)
      size = 1;
  return shape;
}

SmallVector<int64_t> storedShape(const Dequantization &found, const Node &leaf) {
  SmallVector<int64_t> shape = shapeOf(found, leaf);
  shape[found.steps] /= found.encodingOf(leaf).codesInBundle;
  return shape;
}

/// `leaf` as a vector that ends with the last element in use. An operand that is read at a bare
/// loop index must be as long as that loop.
Value flattenAsFarAsRead(ImplicitLocOpBuilder &builder, const Dequantization &found,
                         const Node &leaf) {
  int64_t end = leaf.base + 1;
  for (auto [size, stride] : llvm::zip_equal(found.shape, leaf.strides))
    end += (size - 1) * std::max<int64_t>(stride, 0);
  int64_t length = tensorType(leaf.tensor).getNumElements();
  Value flat = reshape(builder, leaf.tensor, length);
  if (end == length)
    return flat;
  auto only = [&](int64_t number) {
    return SmallVector<OpFoldResult>{builder.getIndexAttr(number)};
  };
  return tensor::ExtractSliceOp::create(builder, flat, only(0), only(end), only(1));
}

/// A copy of `leaf` in its stored shape. The first step of a bundle is in its lowest bits.
Value arrange(ImplicitLocOpBuilder &builder, const Dequantization &found, const Node &leaf) {
  auto type = cast<RankedTensorType>(leaf.tensor.getType());
  Encoding encoding = found.encodingOf(leaf);
  int64_t count = encoding.codesInBundle;
  SmallVector<AffineMap> maps;
  for (int64_t part = 0; part < count; ++part) {
    AffineExpr offset = builder.getAffineConstantExpr(leaf.base);
    for (auto [dimension, stride] : llvm::enumerate(leaf.strides)) {
      AffineExpr index = builder.getAffineDimExpr(dimension);
      offset = offset + (dimension == found.steps ? index * count + part : index) * stride;
    }
    maps.push_back(AffineMap::get(found.shape.size(), 0, offset));
  }

  auto joinCodes = [&](ValueRange arguments) {
    Value joined = integer(builder, 0, encoding.bundleBits());
    for (int64_t part = 0; part < count; ++part) {
      Value code = builder.createOrFold<arith::BitcastOp>(builder.getIntegerType(encoding.codeBits),
                                                          arguments[part]);
      code = arith::ExtUIOp::create(builder, joined.getType(), code);
      code = arith::ShLIOp::create(
          builder, code, integer(builder, part * encoding.codeBits, encoding.bundleBits()));
      joined = arith::OrIOp::create(builder, joined, code);
    }
    return joined;
  };
  SmallVector<Value> inputs(count, flattenAsFarAsRead(builder, found, leaf));
  SmallVector<int64_t> shape = storedShape(found, leaf);
  if (count == 1)
    return makeElementwise(builder, shape, type.getElementType(), inputs, maps, copyElement)
        .getResult(0);
  return makeElementwise(builder, shape, builder.getIntegerType(encoding.bundleBits()), inputs,
                         maps, joinCodes)
      .getResult(0);
}

/// Where a decoder reads the stored form of `leaf`.
AffineMap mapOf(Builder &builder, const Dequantization &found, const Node &leaf) {
  SmallVector<AffineExpr> position;
  for (auto [dimension, stride] : llvm::enumerate(leaf.strides))
    position.push_back(stride == 0 ? builder.getAffineConstantExpr(0)
                                   : builder.getAffineDimExpr(dimension));
  position[found.steps] = position[found.steps].floorDiv(found.encodingOf(leaf).codesInBundle);
  return AffineMap::get(position.size(), 0, position, builder.getContext());
}

/// Writes the body of a decoder.
class DecoderBody {
public:
  DecoderBody(ImplicitLocOpBuilder &builder, const Dequantization &found)
      : builder_(builder), found_(found), elements_(found.nodes.size()) {}

  void addLeaf(size_t number, Value stored) {
    elements_[number] = stored;
    Encoding encoding = found_.encodingOf(found_.nodes[number]);
    if (encoding.codesInBundle == 1)
      return;

    auto index = [&](int64_t value) { return arith::ConstantIndexOp::create(builder_, value); };
    Value step = linalg::IndexOp::create(builder_, found_.steps);
    Value shift = arith::RemUIOp::create(builder_, step, index(encoding.codesInBundle));
    shift = arith::MulIOp::create(builder_, shift, index(encoding.codeBits));
    shift = arith::IndexCastOp::create(builder_, stored.getType(), shift);
    Value code = arith::TruncIOp::create(builder_, builder_.getIntegerType(encoding.codeBits),
                                         arith::ShRUIOp::create(builder_, stored, shift));
    elements_[number] = builder_.createOrFold<arith::BitcastOp>(
        getElementTypeOrSelf(found_.nodes[number].tensor), code);
    if (encoding.bundleBits() != kBundleBits)
      return;
    Value rest =
        arith::SubIOp::create(builder_, integer(builder_, kBundleBits - encoding.codeBits), shift);
    atTop_[code] = arith::ShLIOp::create(builder_, stored, rest);
  }

  Value elementOf(size_t number) {
    if (elements_[number])
      return elements_[number];
    const Node &node = found_.nodes[number];
    auto generic = node.tensor.getDefiningOp<linalg::GenericOp>();
    if (!generic)
      return elementOf(node.inputs.front());

    IRMapping copies;
    for (auto [operand, input] : llvm::zip_equal(mappedOperands(generic), node.inputs))
      copies.map(generic.getMatchingBlockArgument(operand), elementOf(input));
    for (Operation &op : generic.getBody()->without_terminator())
      if (Value converted = convertFromBundle(op, copies))
        copies.map(op.getResult(0), converted);
      else
        builder_.clone(op, copies);
    return elements_[number] =
               copies.lookupOrDefault(generic.getBody()->getTerminator()->getOperand(0));
  }

private:
  /// `value` extended to 32 bits, if it is a code from a bundle or an extension of one. Null
  /// otherwise.
  Value extended(Value value, bool isSigned) {
    if (Value atTop = atTop_.lookup(value)) {
      Value shift = integer(builder_, kBundleBits - value.getType().getIntOrFloatBitWidth());
      return isSigned ? Value(arith::ShRSIOp::create(builder_, atTop, shift))
                      : Value(arith::ShRUIOp::create(builder_, atTop, shift));
    }
    if (auto extension = value.getDefiningOp<arith::ExtUIOp>())
      return extended(extension.getIn(), false);
    auto extension = value.getDefiningOp<arith::ExtSIOp>();
    return extension && isSigned ? extended(extension.getIn(), true) : nullptr;
  }

  /// Does the conversion `op` of such a code in 32 bits, or gives null. Vectors of narrower
  /// integers would be pushed together only to be spread out again.
  Value convertFromBundle(Operation &op, const IRMapping &copies) {
    bool isSigned = isa<arith::SIToFPOp, arith::ExtSIOp>(op);
    if (!isSigned && !isa<arith::UIToFPOp, arith::ExtUIOp>(op))
      return nullptr;
    Type type = op.getResult(0).getType();
    if (type.isInteger() && !type.isInteger(32))
      return nullptr;

    Value wide = extended(copies.lookupOrDefault(op.getOperand(0)), isSigned);
    return wide && !type.isInteger() ? arith::SIToFPOp::create(builder_, type, wide) : wide;
  }

  ImplicitLocOpBuilder &builder_;
  const Dequantization &found_;
  SmallVector<Value> elements_;
  /// For each code from a bundle, an integer that has it in its highest bits.
  DenseMap<Value, Value> atTop_;
};

/// Whether a number of `type` can be so small that its product with an ordinary one underflows.
bool canBeTiny(Type type) {
  auto number = dyn_cast<FloatType>(type);
  return number && APFloat::semanticsMinExponent(number.getFloatSemantics()) < -32;
}

/// Whether any of `sources`, in the body of `decoder`, can change along `dimension`.
bool changesAlong(linalg::GenericOp decoder, llvm::SetVector<Value> sources, unsigned dimension) {
  for (size_t next = 0; next < sources.size(); ++next) {
    if (OpOperand *operand = operandOf(sources[next])) {
      if (decoder.getMatchingIndexingMap(operand).isFunctionOfDim(dimension))
        return true;
    } else if (Operation *op = sources[next].getDefiningOp()) {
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
std::optional<SmallVector<unsigned>> memoryOrder(const Dequantization &found, const Node &node) {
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
    elements *= found.shape[dimension];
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
  bool hasPanels = !layout.order.empty() && leaf.strides[layout.columns] != 0;
  Value &stored =
      stored_[{leaf.tensor.getAsOpaquePointer(), leaf.base, leaf.strides, shape, layout}];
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

/// The node `wanted`, along the dimensions of the weights.
Value NarrowWeightPacker::decode(ImplicitLocOpBuilder &builder, const Dequantization &found,
                                 size_t wanted, ArrayRef<int64_t> shape, const Layout &layout) {
  llvm::SetVector<size_t> needed;
  needed.insert(wanted);
  for (size_t next = 0; next < needed.size(); ++next)
    needed.insert_range(found.nodes[needed[next]].inputs);
  bool onlyWidens = llvm::all_of(needed, [&](size_t number) {
    const Node &node = found.nodes[number];
    return node.inputs.empty() || costOf(node.tensor.getDefiningOp()) == Cost::Free;
  });
  needed.remove_if([&](size_t number) { return !found.nodes[number].inputs.empty(); });

  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  Encoding encoding;
  encoding.panelColumns = layout.width;
  for (size_t number : needed) {
    const Node &leaf = found.nodes[number];
    inputs.push_back(readLeaf(builder, found, leaf, layout));
    maps.push_back(mapOf(builder, found, leaf));
    if (leaf.strides[found.steps] != 0 && leaf.strides[layout.columns] != 0)
      encoding.codeBits += found.encodingOf(leaf).codeBits;
    encoding.codesInBundle = std::max(encoding.codesInBundle, found.encodingOf(leaf).codesInBundle);
  }
  encoding.isBare = onlyWidens && needed.size() == 1 && encoding.codesInBundle > 1;

  Type element = getElementTypeOrSelf(found.nodes[wanted].tensor);
  linalg::GenericOp decoder =
      makeElementwise(builder, shape, element, inputs, maps, [&](ValueRange arguments) {
        DecoderBody body(builder, found);
        for (auto [number, argument] : llvm::zip_first(needed, arguments))
          body.addLeaf(number, argument);
        return body.elementOf(wanted);
      });
  findScale(decoder, found.steps, encoding);
  setEncoding(decoder, encoding);
  return decoder.getResult(0);
}

/// A tied embedding is stored once, whether its rows are picked before or after they are widened.
void NarrowWeightPacker::redirectGathers(const Dequantization &found, size_t number,
                                         const Layout &layout) {
  const Node &node = found.nodes[number];
  std::optional<SmallVector<unsigned>> order = memoryOrder(found, node);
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
    SmallVector<AffineExpr> position(found.shape.size(), builder.getAffineConstantExpr(0));
    for (unsigned dimension : *order) {
      position[dimension] = builder.getAffineDimExpr(shape.size());
      shape.push_back(found.shape[dimension]);
    }
    Value decoded = decode(builder, found, number, shapeOf(found, node), layout);
    AffineMap map = AffineMap::get(shape.size(), 0, position, builder.getContext());
    linalg::GenericOp view =
        makeElementwise(builder, shape, getElementTypeOrSelf(decoded), decoded, {map}, copyElement);
    setEncoding(view, {.isPlain = true});
    use->set(reshape(builder, view.getResult(0),
                     cast<RankedTensorType>(node.tensor.getType()).getShape()));
  }
}

bool NarrowWeightPacker::redirect(OpOperand &weights, Layout layout, int64_t stepsAtOnce) {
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

  if (found->steps != depths.back()) {
    splitDepth(weights, depths.back(), found->shape.back());
    layout.order.push_back(found->steps);
  }
  ImplicitLocOpBuilder builder(generic.getLoc(), generic);
  weights.set(decode(builder, *found, found->nodes.size() - 1, found->shape, layout));
  for (size_t number = 0; number < found->nodes.size(); ++number)
    redirectGathers(*found, number, layout);
  return true;
}

void NarrowWeightPacker::redirectTable(Value table) {
  if (auto found = findDequantization(table, tensorType(table).getRank() - 1))
    redirectGathers(*found, found->nodes.size() - 1, Layout());
}

} // namespace tegula
