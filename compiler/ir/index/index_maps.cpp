#include "compiler/ir/index/index_maps.h"

#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

Index evaluate(IndexSpace &space, AffineExpr expression, ArrayRef<Index> loops) {
  if (auto dimension = dyn_cast<AffineDimExpr>(expression))
    return loops[dimension.getPosition()];
  if (auto number = dyn_cast<AffineConstantExpr>(expression))
    return space.constant(number.getValue());

  auto binary = cast<AffineBinaryOpExpr>(expression);
  Index left = evaluate(space, binary.getLHS(), loops);
  Index right = evaluate(space, binary.getRHS(), loops);
  switch (expression.getKind()) {
  case AffineExprKind::Add:
    return left + right;
  case AffineExprKind::Mul:
    return left * right;
  case AffineExprKind::Mod:
    return mod(left, right);
  case AffineExprKind::FloorDiv:
    return floorDiv(left, right);
  default:
    return floorDiv(left + right - 1, right);
  }
}

Position evaluate(IndexSpace &space, AffineMap map, ArrayRef<Index> loops) {
  return llvm::map_to_vector<4>(map.getResults(),
                                [&](AffineExpr result) { return evaluate(space, result, loops); });
}

/// Gives each loop that `map` names by itself, and that has no value yet, its entry of `position`.
void invert(AffineMap map, ArrayRef<Index> position, Position &loops) {
  for (auto [result, index] : llvm::zip_equal(map.getResults(), position))
    if (auto dimension = dyn_cast<AffineDimExpr>(result);
        dimension && !loops[dimension.getPosition()])
      loops[dimension.getPosition()] = index;
}

} // namespace

bool hasIndexMaps(Operation *op) {
  return isa_and_nonnull<linalg::GenericOp, tg::ReshapeOp, tensor::ExtractSliceOp>(op);
}

Index hostIndex(IndexSpace &space, OpFoldResult scalar, bool isNonNegative) {
  if (std::optional<int64_t> number = getConstantIntValue(scalar))
    return space.constant(*number);

  auto value = cast<Value>(scalar);
  auto multiply = value.getDefiningOp<arith::MulIOp>();
  if (!multiply)
    return space.variable(value, isNonNegative);

  // Two negative unknowns pass for two positive ones, as only their product is ever seen.
  bool keepsSign = isNonNegative && llvm::none_of(multiply->getOperands(), [](Value factor) {
                     return getConstantIntValue(factor).value_or(1) <= 0;
                   });
  Index left = hostIndex(space, multiply.getLhs(), keepsSign);
  return left * hostIndex(space, multiply.getRhs(), keepsSign);
}

Position tensorSizes(IndexSpace &space, Value tensor) {
  Position sizes;
  for (int64_t dimension : llvm::seq(cast<RankedTensorType>(tensor.getType()).getRank()))
    sizes.push_back(hostIndex(space, knownSize(tensor, dimension)));
  return sizes;
}

Position loopSizes(IndexSpace &space, Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return tensorSizes(space, op->getResult(0));

  // The results come first, because they are what the loops must cover.
  Position sizes(generic.getNumLoops());
  for (OpOperand &operand : llvm::reverse(op->getOpOperands()))
    if (isa<RankedTensorType>(operand.get().getType()))
      invert(generic.getMatchingIndexingMap(&operand), tensorSizes(space, operand.get()), sizes);
  return sizes;
}

SmallVector<OpOperand *> mappedOperands(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return {&op->getOpOperand(0)};

  SmallVector<OpOperand *> operands;
  for (OpOperand &operand : op->getOpOperands()) {
    // A reduction over no elements gives its initial value, whatever its body does.
    bool isInitialValue = generic.isDpsInit(&operand) && generic.getNumReductionLoops() > 0;
    // A kernel may read under a decoder what its body does not need.
    bool isStored = isDecoder(op) && generic.isDpsInput(&operand);
    if (isa<RankedTensorType>(operand.get().getType()) &&
        (isInitialValue || isStored || generic.payloadUsesValueFromOperand(&operand)))
      operands.push_back(&operand);
  }
  return operands;
}

Position operandPosition(IndexSpace &space, OpOperand &operand, ArrayRef<Index> loops) {
  Operation *op = operand.getOwner();
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return evaluate(space, generic.getMatchingIndexingMap(&operand), loops);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return slicePosition(space, slice, loops);
  return reshapePosition(space, loops, op->getResult(0), operand.get());
}

Position resultPosition(IndexSpace &space, OpResult result, ArrayRef<Index> loops) {
  if (auto generic = dyn_cast<linalg::GenericOp>(result.getOwner()))
    return evaluate(space, generic.getIndexingMapMatchingResult(result), loops);
  return Position(loops);
}

Position loopsOfResult(OpResult result, ArrayRef<Index> position) {
  auto generic = dyn_cast<linalg::GenericOp>(result.getOwner());
  if (!generic)
    return Position(position);
  Position loops(generic.getNumLoops());
  invert(generic.getIndexingMapMatchingResult(result), position, loops);
  return loops;
}

Position reshapePosition(IndexSpace &space, ArrayRef<Index> position, Value from, Value to) {
  Position fromSizes = tensorSizes(space, from);
  Position toSizes = tensorSizes(space, to);

  // Runs of dimensions with equal products are converted apart, which leaves less to simplify.
  Position result;
  size_t fromBegin = 0;
  for (size_t fromEnd = 1; fromEnd <= fromSizes.size(); ++fromEnd) {
    ArrayRef<Index> run = ArrayRef(fromSizes).slice(fromBegin, fromEnd - fromBegin);
    ArrayRef<Index> partner = ArrayRef(toSizes).drop_front(result.size());
    if (fromEnd < fromSizes.size()) {
      Index elements = product(space, run);
      size_t length = 0;
      while (length <= partner.size() && product(space, partner.take_front(length)) != elements)
        ++length;
      if (length > partner.size())
        continue;
      partner = partner.take_front(length);
    }

    Position inside(position.slice(fromBegin, run.size()));
    if (run.size() > 1)
      for (auto [index, size] : llvm::zip_equal(inside, run))
        index = bounded(index, size);
    llvm::append_range(result, delinearize(linearize(space, inside, run), partner));
    fromBegin = fromEnd;
  }
  result.resize(toSizes.size(), space.constant(0));
  return result;
}

Position slicePosition(IndexSpace &space, OffsetSizeAndStrideOpInterface slice,
                       ArrayRef<Index> position) {
  Position whole;
  for (auto [index, offset, stride] :
       llvm::zip_equal(position, slice.getMixedOffsets(), slice.getMixedStrides()))
    whole.push_back(hostIndex(space, offset) + index * hostIndex(space, stride, false));
  return whole;
}

Position pick(ArrayRef<Index> position, ArrayRef<unsigned> dimensions) {
  return llvm::map_to_vector<4>(dimensions,
                                [&](unsigned dimension) { return position[dimension]; });
}

void assign(Position &position, ArrayRef<unsigned> dimensions, ArrayRef<Index> values) {
  for (auto [dimension, value] : llvm::zip_equal(dimensions, values))
    position[dimension] = value;
}

} // namespace tegula
