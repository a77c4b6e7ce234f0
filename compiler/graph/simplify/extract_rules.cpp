// Programs keep their sizes, counters and predicates in tiny tensors, and host code needs them as
// scalars. These rules move a `tensor.extract` up through the ops that made its tensor, one op at a
// time, and leave host arithmetic behind. No kernel then runs to learn a size.
#include "compiler/graph/simplify/rules.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/verify/verification.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>
#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace tegula {
namespace {

/// Enough for the sizes of a tensor of the largest rank.
constexpr int64_t kMostElementsOnHost = 64;

bool isSmall(Value tensor) {
  RankedTensorType type = tensorType(tensor);
  return staticSizeBytes(type) && type.getNumElements() <= kMostElementsOnHost;
}

/// Reading one element of any other tensor could force all of it into memory, or keep it there.
bool isCheapToRead(Value tensor) {
  return isHostInteger(tensorType(tensor).getElementType()) &&
         (isSmall(tensor) || isa<BlockArgument>(tensor) ||
          tensor.getDefiningOp<arith::ConstantOp>());
}

/// The position that `extract` reads, if it is constant and within a static shape.
std::optional<SmallVector<int64_t>> constantPosition(tensor::ExtractOp extract) {
  RankedTensorType type = extract.getTensor().getType();
  auto position = getConstantIntValues(getAsOpFoldResult(extract.getIndices()));
  if (!position || !type.hasStaticShape())
    return std::nullopt;
  for (auto [index, size] : llvm::zip_equal(*position, type.getShape()))
    if (index < 0 || index >= size)
      return std::nullopt;
  return position;
}

int64_t rowMajorOffset(ArrayRef<int64_t> position, RankedTensorType type) {
  return linearize(position, computeSuffixProduct(type.getShape()));
}

Value extractAt(Value tensor, ArrayRef<int64_t> position, Location location, Sweep &sweep) {
  SmallVector<Value> indices;
  for (int64_t index : position)
    indices.push_back(arith::ConstantIndexOp::create(sweep, location, index));
  return tensor::ExtractOp::create(sweep, location, tensor, indices);
}

Value elementOf(arith::ConstantOp constant, tensor::ExtractOp extract, Sweep &sweep) {
  std::optional<SmallVector<int64_t>> position = constantPosition(extract);
  if (!position)
    return nullptr;

  RankedTensorType type = extract.getTensor().getType();
  int64_t size = elementSizeBytes(type.getElementType());
  ConstantBytes bytes(cast<ElementsAttr>(constant.getValue()));
  ElementsAttr element =
      copyConstant(type.clone(ArrayRef<int64_t>()),
                   bytes.data().slice(size * rowMajorOffset(*position, type), size));
  return makeScalar(sweep, extract.getLoc(), element.getSplatValue<Attribute>());
}

Value elementOf(tg::ReshapeOp reshape, tensor::ExtractOp extract, Sweep &sweep) {
  std::optional<SmallVector<int64_t>> position = constantPosition(extract);
  if (!position || !isSmall(reshape.getSource()))
    return nullptr;

  SmallVector<int64_t> strides = computeSuffixProduct(reshape.getSource().getType().getShape());
  return extractAt(reshape.getSource(),
                   delinearize(rowMajorOffset(*position, reshape.getType()), strides),
                   extract.getLoc(), sweep);
}

Value elementOf(tensor::ExtractSliceOp slice, tensor::ExtractOp extract, Sweep &sweep) {
  if (!isCheapToRead(slice.getSource()))
    return nullptr;

  Location location = extract.getLoc();
  SmallVector<Value> indices;
  for (auto [index, offset, stride] :
       llvm::zip(extract.getIndices(), slice.getMixedOffsets(), slice.getMixedStrides())) {
    Value step = getValueOrCreateConstantIndexOp(sweep, location, stride);
    Value start = getValueOrCreateConstantIndexOp(sweep, location, offset);
    Value distance = arith::MulIOp::create(sweep, location, index, step);
    indices.push_back(arith::AddIOp::create(sweep, location, start, distance));
  }
  return tensor::ExtractOp::create(sweep, location, slice.getSource(), indices);
}

Value elementOf(tensor::InsertSliceOp insert, tensor::ExtractOp extract, Sweep &sweep) {
  std::optional<SmallVector<int64_t>> position = constantPosition(extract);
  if (!position || !insert.getOffsets().empty() || !insert.getSizes().empty() ||
      !insert.hasUnitStride())
    return nullptr;

  SmallVector<int64_t> inside;
  for (auto [index, offset, size] :
       llvm::zip(*position, insert.getStaticOffsets(), insert.getStaticSizes())) {
    if (index < offset || index >= offset + size)
      return extractAt(insert.getDest(), *position, extract.getLoc(), sweep);
    inside.push_back(index - offset);
  }
  return extractAt(insert.getSource(), inside, extract.getLoc(), sweep);
}

bool runsOnHost(Operation *op) {
  if (!llvm::all_of(op->getResultTypes(), isHostInteger))
    return false;
  if (auto extract = dyn_cast<tensor::ExtractOp>(op))
    return isCheapToRead(extract.getTensor());
  return isa<linalg::IndexOp, linalg::YieldOp, scf::IfOp, scf::YieldOp, tensor::DimOp>(op) ||
         (isHostArithmetic(op) && op->getNumResults() == 1);
}

bool runsOnHost(linalg::GenericOp generic) {
  auto isReadable = [&](OpOperand &operand) {
    return generic.getMatchingBlockArgument(&operand).use_empty() ||
           (isa<RankedTensorType>(operand.get().getType()) && isCheapToRead(operand.get()) &&
            generic.getMatchingIndexingMap(&operand).isProjectedPermutation(true));
  };
  auto check = [](Operation *op) { return WalkResult(success(runsOnHost(op))); };
  return !isReduction(generic) && llvm::all_of(generic->getOpOperands(), isReadable) &&
         !generic.getBody()->walk(check).wasInterrupted();
}

/// The indices that `map`, whose results are loops and zeros, gives at `loops`.
SmallVector<Value> indicesAt(AffineMap map, ArrayRef<Value> loops, Location location,
                             Sweep &sweep) {
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr result) -> Value {
    if (auto loop = dyn_cast<AffineDimExpr>(result))
      return loops[loop.getPosition()];
    return arith::ConstantIndexOp::create(sweep, location, 0);
  });
}

Value elementOf(linalg::GenericOp generic, tensor::ExtractOp extract, Sweep &sweep) {
  if (!runsOnHost(generic))
    return nullptr;

  auto result = cast<OpResult>(Value(extract.getTensor()));
  Location location = generic.getLoc();
  SmallVector<Value> loops =
      indicesAt(inversePermutation(generic.getIndexingMapMatchingResult(result)),
                llvm::to_vector_of<Value>(extract.getIndices()), location, sweep);

  IRMapping copies;
  for (OpOperand &operand : generic->getOpOperands()) {
    BlockArgument argument = generic.getMatchingBlockArgument(&operand);
    if (argument.use_empty())
      continue;
    auto indices = indicesAt(generic.getMatchingIndexingMap(&operand), loops, location, sweep);
    copies.map(argument, tensor::ExtractOp::create(sweep, location, operand.get(), indices));
  }

  for (Operation &op : generic.getBody()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(op)) {
      copies.map(index.getResult(), loops[index.getDim()]);
      continue;
    }
    sweep.clone(op, copies)->walk([&](linalg::IndexOp inner) {
      inner.replaceAllUsesWith(loops[inner.getDim()]);
      inner.erase();
    });
  }
  return copies.lookupOrDefault(
      generic.getBody()->getTerminator()->getOperand(result.getResultNumber()));
}

} // namespace

bool isHostInteger(Type type) {
  return type.isIndex() ||
         (type.isSignlessInteger() &&
          llvm::is_contained({1U, 8U, 16U, 32U, 64U}, type.getIntOrFloatBitWidth()));
}

bool simplify(tensor::ExtractOp op, Sweep &sweep) {
  if (absorbCasts(op, sweep))
    return true;

  bool isOnHost = !sweep.enclosingTensorOp();
  Value tensor = op.getTensor();
  if (!tensor.getDefiningOp() || (isOnHost && !isHostInteger(op.getType())))
    return false;

  if (OpFoldResult element = uniformElement(tensor))
    return sweep.replace(op, makeScalar(sweep, op.getLoc(), element));
  if (auto constant = tensor.getDefiningOp<arith::ConstantOp>()) {
    Value element = elementOf(constant, op, sweep);
    return element && sweep.replace(op, element);
  }
  if (!isOnHost || !isSmall(tensor))
    return false;

  Value element =
      llvm::TypeSwitch<Operation *, Value>(tensor.getDefiningOp())
          .Case<linalg::GenericOp, tensor::ExtractSliceOp, tensor::InsertSliceOp, tg::ReshapeOp>(
              [&](auto producer) { return elementOf(producer, op, sweep); })
          .Default(Value());
  return element && sweep.replaceAndRemember(op, element);
}

} // namespace tegula
