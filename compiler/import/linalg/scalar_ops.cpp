// Scalar ops: affine arithmetic becomes `arith`, and what could trap, read out of bounds or differ
// between targets is guarded.
#include "compiler/import/linalg/rewriter.h"
#include "compiler/ir/dialect/multiply_add.h"
#include "compiler/ir/dialect/ops.h"

#include <mlir/Dialect/Affine/IR/AffineOps.h>
#include <mlir/Dialect/Affine/Utils.h>
#include <mlir/Dialect/ControlFlow/IR/ControlFlowOps.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula::linalg_input {
namespace {

/// The results of the op's map, combined. `affine.apply` has only one.
template <typename Op, typename Combine>
LogicalResult rewriteAffine(Rewriter &rewriter, Op op) {
  auto results = affine::expandAffineMap(rewriter, op.getLoc(), op.getMap(), op.getOperands());
  if (!results || results->empty())
    return rewriter.refuse() << "this map is not supported";
  Value combined = results->front();
  for (Value result : llvm::drop_begin(*results))
    combined = Combine::create(rewriter, combined, result);
  return rewriter.replace(combined);
}

/// Whether `index` is that of a loop which is no longer than the dimension.
bool isLoopWithin(Value index, int64_t size) {
  auto loop = index.getDefiningOp<linalg::IndexOp>();
  if (!loop || ShapedType::isDynamic(size))
    return false;
  int64_t extent = cast<linalg::LinalgOp>(loop->getParentOp()).getStaticLoopRanges()[loop.getDim()];
  return ShapedType::isStatic(extent) && extent <= size;
}

/// On the host an index out of bounds fails the call. For an element it reads as zero, because
/// programs do extract first and select afterwards. Their own assertions catch the rest.
LogicalResult guardExtract(Rewriter &rewriter, tensor::ExtractOp op) {
  RankedTensorType type = tensorType(op.getTensor());
  std::optional<Term> isInside;
  for (auto [dimension, index] : llvm::enumerate(op.getIndices())) {
    int64_t size = type.getDimSize(dimension);
    std::optional<int64_t> constant = getConstantIntValue(index);
    if ((constant && *constant >= 0 && *constant < size) || isLoopWithin(index, size))
      continue;

    Term position = rewriter.term(index);
    Term limit = rewriter.term(rewriter.createOrFold<tensor::DimOp>(op.getTensor(), dimension));
    Term isWithin = rewriter.isWithin(position, limit);
    if (isPerElement(op))
      isInside = isInside ? *isInside & isWithin : isWithin;
    else
      rewriter.check(isWithin, "index {0} is outside a dimension of size {1}", {position, limit});
  }

  if (!isInside)
    return success();
  return rewriter.replace(rewriter.branch(
      *isInside, [&] { return rewriter.clone(*op)->getResult(0); },
      [&] { return rewriter.zero(op.getType()).value(); }));
}

/// Divides by 1 where a processor would trap.
LogicalResult guardDivision(Rewriter &rewriter, Operation *op, bool isSigned) {
  APInt known;
  if (matchPattern(op->getOperand(1), m_ConstantInt(&known)) && known.isStrictlyPositive())
    return success();

  Term dividend = rewriter.term(op->getOperand(0));
  Term divisor = rewriter.term(op->getOperand(1));
  Term traps = divisor == 0;
  if (isSigned) // Zero and the least integer are their own negatives.
    traps = traps | ((divisor == -1) & (dividend == 0 - dividend));
  op->setOperand(1, select(traps, 1, divisor).value());
  return success();
}

/// A truncated quotient, moved by one where it was rounded the other way.
template <typename Op, int Direction>
LogicalResult rewriteRoundedDivision(Rewriter &rewriter, Op op) {
  if (failed(guardDivision(rewriter, op, /*isSigned=*/true)))
    return failure();
  Term dividend = rewriter.term(op.getLhs());
  Term divisor = rewriter.term(op.getRhs());
  Term quotient = dividend.template apply<arith::DivSIOp>(divisor);
  Term signs = dividend ^ divisor;
  Term isOff = (quotient * divisor != dividend) & (Direction < 0 ? signs < 0 : signs >= 0);
  return rewriter.replace(select(isOff, quotient + Direction, quotient).value());
}

LogicalResult rewriteCeilDivUI(Rewriter &rewriter, arith::CeilDivUIOp op) {
  if (failed(guardDivision(rewriter, op, /*isSigned=*/false)))
    return failure();
  Term dividend = rewriter.term(op.getLhs());
  Term divisor = rewriter.term(op.getRhs());
  Term quotient = dividend.apply<arith::DivUIOp>(divisor);
  return rewriter.replace(select(quotient * divisor != dividend, quotient + 1, quotient).value());
}

/// Upstream cannot lower this op on indices.
LogicalResult rewriteAdditionWithCarry(Rewriter &rewriter, arith::AddUIExtendedOp op) {
  Value sum = arith::AddIOp::create(rewriter, op.getLhs(), op.getRhs());
  Value carry = arith::CmpIOp::create(rewriter, arith::CmpIPredicate::ult, sum, op.getLhs());
  return rewriter.replace({sum, carry});
}

/// Shifting by the width or more, or by a negative amount, shifts every bit out.
LogicalResult guardShift(Rewriter &rewriter, Operation *op) {
  Term amount = rewriter.term(op->getOperand(1));
  int64_t most = (amount.type().isIndex() ? 64 : amount.bitWidth()) - 1;
  APInt known;
  if (matchPattern(amount.value(), m_ConstantInt(&known)) && known.ule(most))
    return success();

  Term safe = amount.apply<arith::MinUIOp>(constantLike(amount, most));
  op->setOperand(1, safe.value());
  if (!isa<arith::ShRSIOp>(op))
    op->setOperand(0, select(safe == amount, rewriter.term(op->getOperand(0)), 0).value());
  return success();
}

/// A kernel's loops count signed indices. Any other becomes one over the numbers of its rounds.
LogicalResult countRounds(Rewriter &rewriter, scf::ForOp loop) {
  Value counter = loop.getInductionVar();
  Type type = counter.getType();
  if (!loop.getUnsignedCmp() && (type.isIndex() || !isPerElement(loop)))
    return success();

  Term first = rewriter.term(loop.getLowerBound());
  Term end = rewriter.term(loop.getUpperBound());
  Term step = rewriter.term(loop.getStep());
  auto less = loop.getUnsignedCmp() ? arith::CmpIPredicate::ult : arith::CmpIPredicate::slt;
  Term runs = rewriter.term(arith::CmpIOp::create(rewriter, less, first.value(), end.value()));
  Value rounds =
      select(runs, (end - first - 1).apply<arith::DivUIOp>(select(step == 0, 1, step)) + 1, 0)
          .value();
  if (!type.isIndex())
    rounds = arith::IndexCastUIOp::create(rewriter, rewriter.getIndexType(), rounds);
  loop.setLowerBound(rewriter.index(0).value());
  loop.setUpperBound(rounds);
  loop.setStep(rewriter.index(1).value());
  loop.setUnsignedCmp(false);

  rewriter.setInsertionPointToStart(loop.getBody());
  Value round = loop.getBody()->insertArgument(0U, rewriter.getIndexType(), loop.getLoc());
  if (!type.isIndex())
    round = arith::IndexCastOp::create(rewriter, type, round);
  counter.replaceAllUsesWith((first + rewriter.term(round) * step).value());
  loop.getBody()->eraseArgument(1);
  return success();
}

LogicalResult markFusedMultiplyAdd(Rewriter &rewriter, math::FmaOp op) {
  op->setDiscardableAttr(kRoundsOnceAttr, rewriter.getUnitAttr());
  return success();
}

/// Those inside a loop nest are left for `moveAssertionsToHost`.
LogicalResult rewriteAssertion(Rewriter &rewriter, cf::AssertOp op) {
  if (isPerElement(op))
    return success();
  tg::CheckOp::create(rewriter, op.getArg(), op.getMsg(), ValueRange());
  return rewriter.replace({});
}

} // namespace

void addAffineRewrites(Rewrites &rewrites) {
  rewrites.add(rewriteAffine<affine::AffineApplyOp, arith::AddIOp>);
  rewrites.add(rewriteAffine<affine::AffineMinOp, arith::MinSIOp>);
  rewrites.add(rewriteAffine<affine::AffineMaxOp, arith::MaxSIOp>);
}

void addScalarRewrites(Rewrites &rewrites) {
  rewrites.add(guardExtract);
  rewrites.add(rewriteAdditionWithCarry);
  rewrites.add(rewriteAssertion);
  rewrites.add(countRounds);
  rewrites.add(markFusedMultiplyAdd);
  for (StringRef name : {"arith.shli", "arith.shrsi", "arith.shrui"})
    rewrites.add(name, guardShift);
  rewrites.add(rewriteRoundedDivision<arith::FloorDivSIOp, -1>);
  rewrites.add(rewriteRoundedDivision<arith::CeilDivSIOp, 1>);
  rewrites.add(rewriteCeilDivUI);
  for (StringRef name : {"arith.divsi", "arith.remsi", "arith.divui", "arith.remui"})
    rewrites.add(name, [name](Rewriter &rewriter, Operation *op) {
      return guardDivision(rewriter, op, name.ends_with("si"));
    });
}

} // namespace tegula::linalg_input
