#include "compiler/graph/slice/slice_axes.h"

#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/weights/encoding.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>
#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace tegula {
namespace {

bool isTensor(Value value) {
  return isa<RankedTensorType>(value.getType());
}

std::optional<unsigned> loopOf(AffineExpr expression) {
  auto loop = dyn_cast<AffineDimExpr>(expression);
  return loop ? std::optional(loop.getPosition()) : std::nullopt;
}

std::optional<unsigned> loopOf(Value index) {
  auto loop = index.getDefiningOp<linalg::IndexOp>();
  return loop ? std::optional<unsigned>(loop.getDim()) : std::nullopt;
}

Index sizeOf(IndexSpace &space, Value tensor, unsigned dimension) {
  return hostIndex(space, knownSize(tensor, dimension));
}

/// Activations that are rounded in groups have a decoder too, and are cut like any others.
bool isDecodedWeights(Value tensor) {
  return isDecoder(tensor.getDefiningOp()) && !roundedGroupsOf(tensor);
}

bool canCut(linalg::GenericOp generic, unsigned loop) {
  auto unrolled = generic->getAttrOfType<DenseI64ArrayAttr>(kUnrolledAttr);
  return !isDecodedWeights(generic.getResult(0)) &&
         generic.getIteratorTypesArray()[loop] == utils::IteratorType::parallel &&
         !(unrolled && llvm::is_contained(unrolled.asArrayRef(), loop));
}

} // namespace

bool hasKnownSizes(Value tensor) {
  return llvm::all_of(llvm::seq(tensorType(tensor).getRank()),
                      [&](int64_t dimension) { return bool(knownSize(tensor, dimension)); });
}

SmallVector<Read> wholeReadsOf(Operation *op) {
  SmallVector<Read> reads;
  auto add = [&](OpOperand *use) { reads.push_back({use, std::nullopt}); };
  llvm::for_each(llvm::make_pointer_range(op->getOpOperands()), add);
  visitUsedValuesDefinedAbove(op->getRegions(), add);
  return reads;
}

Axis axisOfResult(OpResult result, Axis cut) {
  auto generic = dyn_cast<linalg::GenericOp>(result.getOwner());
  if (!generic)
    return cut;
  AffineExpr loop = getAffineDimExpr(cut.dimension, result.getContext());
  return cut.at(generic.getIndexingMapMatchingResult(result).getResultPosition(loop).value_or(0));
}

std::optional<Axis> cutForResult(OpResult result, Axis axis) {
  auto generic = dyn_cast<linalg::GenericOp>(result.getOwner());
  if (!generic)
    return axis;
  auto loop = loopOf(generic.getIndexingMapMatchingResult(result).getResult(axis.dimension));
  return loop ? std::optional(axis.at(*loop)) : std::nullopt;
}

std::optional<Axis> AxisTracker::throughReshape(Value from, Axis axis, Value to) {
  if (!hasKnownSizes(from) || !hasKnownSizes(to))
    return std::nullopt;
  Position fromSizes = tensorSizes(space_, from);
  Position toSizes = tensorSizes(space_, to);
  Index stride = axis.inner * product(space_, ArrayRef(fromSizes).drop_front(axis.dimension + 1));

  Index following = space_.constant(1);
  for (unsigned dimension : llvm::reverse(llvm::seq<unsigned>(toSizes.size()))) {
    Index inner = exactQuotient(stride, following);
    if (inner && exactQuotient(toSizes[dimension], axis.count * inner))
      return Axis{dimension, axis.count, inner};

    following = following * toSizes[dimension];
    Index part = exactQuotient(following, stride);
    if (part && !part.is(1) && part != axis.count && exactQuotient(axis.count, part))
      splits_.insert(part);
  }
  return std::nullopt;
}

bool AxisTracker::traceGeneric(Operation *op, Axis cut, MutableArrayRef<Read> reads) {
  auto generic = cast<linalg::GenericOp>(op);
  if (!canCut(generic, cut.dimension))
    return false;

  for (Read &read : reads.take_front(op->getNumOperands())) {
    AffineMap map = generic.getMatchingIndexingMap(read.use);
    for (auto [dimension, expression] : llvm::enumerate(map.getResults())) {
      if (!expression.isFunctionOfDim(cut.dimension))
        continue;
      // A window or a diagonal needs more than its own slice.
      if (!loopOf(expression) || read.axis || isDecodedWeights(read.use->get()) ||
          !exactQuotient(sizeOf(space_, read.use->get(), dimension), cut.count * cut.inner))
        return false;
      read.axis = cut.at(dimension);
    }
  }

  // Padding, concatenation and batched gathers extract at the loop's own index.
  for (Read &read : reads.drop_front(op->getNumOperands())) {
    auto extract = dyn_cast<tensor::ExtractOp>(read.use->getOwner());
    if (!extract || !isTensor(read.use->get()) || isDecodedWeights(read.use->get()))
      continue;
    for (auto [dimension, index] : llvm::enumerate(extract.getIndices()))
      if (loopOf(index) == cut.dimension &&
          sizeOf(space_, read.use->get(), dimension) == loopSizes(space_, op)[cut.dimension])
        read.axis = cut.at(dimension);
  }
  return true;
}

/// Whether `op` leaves each element at its index in that dimension, and mixes none along it.
bool AxisTracker::keepsDimension(Operation *op, unsigned dimension) {
  if (auto sort = dyn_cast<tg::SortOp>(op))
    return sort.getDimension() != dimension;
  if (auto scan = dyn_cast<tg::ScanOp>(op))
    return scan.getDimension() != dimension;
  if (isa<tensor::ExtractSliceOp, tensor::InsertSliceOp>(op)) {
    auto slice = cast<OffsetSizeAndStrideOpInterface>(op);
    return isZeroInteger(slice.getMixedOffsets()[dimension]) &&
           isOneInteger(slice.getMixedStrides()[dimension]) &&
           sizeOf(space_, op->getOperand(0), dimension) ==
               sizeOf(space_, op->getResult(0), dimension);
  }
  SplatElementsAttr splat;
  return isa<tensor::EmptyOp>(op) || matchPattern(op, m_Constant(&splat));
}

std::optional<SmallVector<Read>> AxisTracker::readsOf(Operation *op, Axis cut) {
  SmallVector<Read> reads = wholeReadsOf(op);
  if (isa<linalg::GenericOp>(op))
    return traceGeneric(op, cut, reads) ? std::optional(reads) : std::nullopt;

  if (auto reshape = dyn_cast<tg::ReshapeOp>(op)) {
    reads.front().axis = throughReshape(reshape, cut, reshape.getSource());
    return reads.front().axis ? std::optional(reads) : std::nullopt;
  }

  if (!keepsDimension(op, cut.dimension))
    return std::nullopt;
  for (Read &read : MutableArrayRef(reads).take_front(op->getNumOperands())) {
    if (!isTensor(read.use->get()))
      continue;
    if (!exactQuotient(sizeOf(space_, read.use->get(), cut.dimension), cut.count * cut.inner))
      return std::nullopt;
    read.axis = cut;
  }
  return reads;
}

std::optional<Axis> AxisTracker::cutForUse(Operation *op, OpOperand &use, Axis axis) {
  if (auto reshape = dyn_cast<tg::ReshapeOp>(op))
    return throughReshape(reshape.getSource(), axis, reshape);
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return use.getOwner() == op ? std::optional(axis) : std::nullopt;

  std::optional<unsigned> loop;
  if (use.getOwner() == op)
    loop = loopOf(generic.getMatchingIndexingMap(&use).getResult(axis.dimension));
  else if (auto extract = dyn_cast<tensor::ExtractOp>(use.getOwner()))
    loop = loopOf(extract.getIndices()[axis.dimension]);
  return loop ? std::optional(axis.at(*loop)) : std::nullopt;
}

} // namespace tegula
