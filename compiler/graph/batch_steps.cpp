// Takes a product out of a loop if it depends on the step only through a slice.
//
// A recurrent layer multiplies each step's input with the same weights. One row at a time, that
// reads all weights for every row. All steps at once are one matmul, whose result the loop slices.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula {
namespace {

/// With more rows, a step's own product already runs near the peak.
constexpr int64_t kMostRows = 16;
/// The result stays in memory throughout the loop, and had better stay in a cache.
constexpr int64_t kLargestResultBytes = int64_t{8} << 20;

bool isOutside(Value value, Operation *loop) {
  return !loop->isAncestor(value.getParentRegion()->getParentOp());
}

/// The slice that `rows` is, up to reshapes, if it takes one step out of a tensor outside `loop`.
tensor::ExtractSliceOp stepOf(Value rows, Operation *loop) {
  while (auto reshape = rows.getDefiningOp<tg::ReshapeOp>())
    rows = reshape.getSource();
  auto slice = rows.getDefiningOp<tensor::ExtractSliceOp>();
  if (!slice || !isOutside(slice.getSource(), loop) || !slice.getSourceType().hasStaticShape() ||
      !slice.hasUnitStride() || slice.getSourceType().getRank() == 0)
    return nullptr;

  ArrayRef<int64_t> sizes = slice.getStaticSizes();
  bool isOneStep = sizes.front() == 1 && ShapedType::isDynamic(slice.getStaticOffset(0)) &&
                   sizes.drop_front() == slice.getSourceType().getShape().drop_front();
  return isOneStep ? slice : nullptr;
}

/// How often a loop runs that counts by one between constants, as a scan does.
std::optional<int64_t> tripCount(Operation *loop) {
  if (auto counted = dyn_cast<scf::ForOp>(loop)) {
    std::optional<APInt> count = counted.getStaticTripCount();
    return count ? count->trySExtValue() : std::nullopt;
  }
  auto general = cast<scf::WhileOp>(loop);
  auto test = general.getConditionOp().getCondition().getDefiningOp<arith::CmpIOp>();
  if (!test || test.getPredicate() != arith::CmpIPredicate::slt)
    return std::nullopt;
  return getConstantIntValue(test.getRhs());
}

SmallVector<int64_t> withSteps(int64_t steps, ArrayRef<int64_t> shape) {
  SmallVector<int64_t> longer{steps};
  llvm::append_range(longer, shape);
  return longer;
}

/// The product for all steps, made before `loop`.
Value multiplyAllSteps(linalg::GenericOp generic, OpOperand *rows, Value sequence,
                       Operation *loop) {
  ImplicitLocOpBuilder builder(generic.getLoc(), loop);
  int64_t steps = tensorType(sequence).getDimSize(0);
  SmallVector<Value> inputs = generic.getInputs();
  inputs[rows->getOperandNumber()] =
      reshape(builder, sequence, withSteps(steps, generic.getShape(rows)));

  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  for (auto [number, map] : llvm::enumerate(maps)) {
    map = map.shiftDims(1);
    if (number == rows->getOperandNumber() || number == inputs.size())
      map = map.insertResult(builder.getAffineDimExpr(0), 0);
  }
  SmallVector<utils::IteratorType> iterators = generic.getIteratorTypesArray();
  iterators.insert(iterators.begin(), utils::IteratorType::parallel);

  auto type = tensorType(generic.getResult(0));
  type = type.clone(withSteps(steps, type.getShape()));
  Value zeros = arith::ConstantOp::create(builder, builder.getZeroAttr(type));
  auto batched = linalg::GenericOp::create(builder, type, inputs, zeros, maps, iterators);
  batched.getRegion().takeBody(generic.getRegion());
  return batched.getResult(0);
}

/// Moves out of `loop` the ops that make `value`, if they read nothing that changes in it.
bool hoistWeights(Value value, Operation *loop, const llvm::DenseSet<Value> &constants) {
  if (isOutside(value, loop))
    return true;
  if (!constants.contains(value))
    return false;

  llvm::SetVector<Operation *> needed;
  needed.insert(value.getDefiningOp());
  for (size_t next = 0; next < needed.size(); ++next)
    needed[next]->walk([&, outer = needed[next]](Operation *inner) {
      for (Value operand : inner->getOperands())
        if (!isOutside(operand, loop) &&
            !outer->isAncestor(operand.getParentRegion()->getParentOp()))
          needed.insert(operand.getDefiningOp());
    });
  SmallVector<Operation *> ops = needed.takeVector();
  llvm::sort(ops, [](Operation *left, Operation *right) { return left->isBeforeInBlock(right); });
  for (Operation *op : ops)
    op->moveBefore(loop);
  return true;
}

void batch(linalg::GenericOp generic, const llvm::DenseSet<Value> &constants) {
  Operation *loop = generic->getParentOp();
  std::optional<Contraction> contraction = matchContraction(generic);
  auto isStatic = [](Type type) {
    return isa<RankedTensorType>(type) && cast<ShapedType>(type).hasStaticShape();
  };
  if (!contraction || generic.getNumDpsInputs() != 2 ||
      !llvm::all_of(generic->getOperandTypes(), isStatic) ||
      !matchPattern(generic.getDpsInits().front(), m_AnyZeroFloat()) ||
      staticExtent(generic, contraction->rows.loops) > kMostRows)
    return;

  tensor::ExtractSliceOp slice = stepOf(contraction->rows.operand->get(), loop);
  if (!slice)
    return;
  int64_t steps = slice.getSourceType().getDimSize(0);
  auto type = tensorType(generic.getResult(0));
  if (steps < 2 || tripCount(loop) != steps ||
      staticSizeBytes(type).value_or(INT64_MAX) > kLargestResultBytes / steps ||
      !hoistWeights(contraction->columns.operand->get(), loop, constants))
    return;

  Value all = multiplyAllSteps(generic, contraction->rows.operand, slice.getSource(), loop);
  ImplicitLocOpBuilder builder(generic.getLoc(), generic);
  SmallVector<OpFoldResult> offsets(type.getRank() + 1, builder.getIndexAttr(0));
  offsets.front() = slice.getMixedOffsets().front();
  SmallVector<OpFoldResult> strides(offsets.size(), builder.getIndexAttr(1));
  Value step = tensor::ExtractSliceOp::create(
      builder, all, offsets,
      getAsIndexOpFoldResult(builder.getContext(), withSteps(1, type.getShape())), strides);
  generic.getResult(0).replaceAllUsesWith(reshape(builder, step, type.getShape()));
  generic.erase();
}

} // namespace

LogicalResult batchSteps(ModuleOp module) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<linalg::GenericOp> inLoops;
  module.walk([&](linalg::GenericOp generic) {
    if (isa<scf::ForOp, scf::WhileOp>(generic->getParentOp()) && isReduction(generic) &&
        !constants.contains(generic.getResult(0)))
      inLoops.push_back(generic);
  });
  for (linalg::GenericOp generic : inLoops)
    batch(generic, constants);
  return success();
}

} // namespace tegula
