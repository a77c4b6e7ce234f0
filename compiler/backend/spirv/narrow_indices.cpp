#include "compiler/backend/spirv/narrow_indices.h"

#include "compiler/backend/image.h"
#include "compiler/backend/spirv/arithmetic.h"
#include "compiler/backend/spirv/runs.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/kernels.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/Matchers.h>
#include <mlir/Interfaces/InferIntRangeInterface.h>

using namespace mlir;

namespace tegula::spirv {
namespace {

/// The low bits of their results depend on the low bits of their operands alone.
bool wraps(Operation *op) {
  return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::AndIOp, arith::OrIOp,
             arith::XOrIOp, arith::SelectOp>(op);
}

bool isUnsigned(Operation *op) {
  return isa<arith::DivUIOp, arith::RemUIOp, arith::ShRUIOp, arith::MinUIOp, arith::MaxUIOp>(op);
}

bool isSigned(Operation *op) {
  return isa<arith::ShRSIOp, arith::MinSIOp, arith::MaxSIOp>(op);
}

bool isCast(Operation *op) {
  return isa<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtSIOp, arith::ExtUIOp>(op);
}

class Narrowing {
public:
  Narrowing(func::FuncOp kernel, std::optional<int64_t> tiles)
      : kernel_(kernel), builder_(kernel.getLoc(), kernel.getContext()) {
    setRange(kernel.getArguments().take_back(kTrailingArguments).front(), 0,
             tiles.value_or(INT64_MAX) - 1);
  }

  NearAccesses run() {
    SmallVector<Operation *> ops;
    kernel_.walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
    for (Operation *op : ops) {
      inferRange(op);
      builder_.setInsertionPoint(op);
      if (auto loop = dyn_cast<scf::ForOp>(op))
        narrowCounter(loop);
      else if (std::optional<Access> access = accessOf(op); access && isNear(*access))
        near_.insert(op);
      else if (canNarrow(op))
        replaceByNarrow(op);
      else if (isa<arith::DivUIOp, arith::RemUIOp>(op) && op->getResult(0).getType().isIndex())
        bypassLongDivision(op);
    }
    eraseUnusedArithmetic();
    return std::move(near_);
  }

private:
  ConstantIntRanges rangeOf(Value value) const {
    auto found = ranges_.find(value);
    return found == ranges_.end() ? ConstantIntRanges::maxRange(bitsOf(value.getType()))
                                  : found->second;
  }
  int64_t least(Value value) const { return rangeOf(value).smin().getSExtValue(); }
  int64_t most(Value value) const { return rangeOf(value).smax().getSExtValue(); }
  bool fits(Value value) const { return least(value) >= INT32_MIN && most(value) <= INT32_MAX; }

  /// An empty range is of code that never runs.
  void setRange(Value index, int64_t first, int64_t last) {
    ranges_.try_emplace(index, ConstantIntRanges::fromSigned(
                                   APInt(64, first, true), APInt(64, std::max(first, last), true)));
  }

  void inferRange(Operation *op) {
    if (isa<tg::ThreadOp>(op))
      return setRange(op->getResult(0), 0, workgroupSize(kernel_).value_or(1) - 1);
    if (!(wraps(op) || isUnsigned(op) || isSigned(op) || isCast(op) ||
          isa<arith::ConstantOp>(op)) ||
        !op->getResult(0).getType().isIntOrIndex())
      return;

    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return IntegerValueRange(rangeOf(operand)); });
    cast<InferIntRangeInterface>(op).inferResultRangesFromOptional(
        operands, [&](Value result, const IntegerValueRange &range) {
          ranges_.try_emplace(result, range.getValue());
        });
  }

  /// An offset is never negative where it is used.
  bool isNear(const Access &access) const {
    return most(access.offset) < (int64_t{1} << 32) / access.elementBytes();
  }

  bool canNarrow(Operation *op) const {
    if (op->getNumOperands() == 0 || !op->getOperands().back().getType().isIndex())
      return false;
    if (wraps(op))
      return fits(op->getResult(0));

    // Widening with the sign keeps the order of unsigned numbers too.
    bool allFit = llvm::all_of(op->getOperands(),
                               [&](Value x) { return isa<IndexType>(x.getType()) && fits(x); });
    if (!allFit || isa<arith::CmpIOp>(op))
      return allFit;
    if (isa<arith::ShRSIOp, arith::ShRUIOp>(op) &&
        (least(op->getOperand(1)) < 0 || most(op->getOperand(1)) >= 32))
      return false;
    return isSigned(op) ||
           (isUnsigned(op) && least(op->getOperand(0)) >= 0 && least(op->getOperand(1)) >= 0);
  }

  /// The low 32 bits of an index. Any other value stays.
  Value narrow(Value value) {
    if (!value.getType().isIndex())
      return value;
    if (Value source = narrowSourceOf(value))
      return source;
    return builder_.createOrFold<arith::IndexCastOp>(builder_.getI32Type(), value);
  }

  Value widen(Value narrowed, const ConstantIntRanges &range) {
    Type index = builder_.getIndexType();
    Value wide = range.smin().isNonNegative()
                     ? Value(arith::IndexCastUIOp::create(builder_, index, narrowed))
                     : Value(arith::IndexCastOp::create(builder_, index, narrowed));
    ranges_.try_emplace(wide, range);
    return wide;
  }

  Value copyNarrow(Operation *op) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return narrow(x); });
    Operation *copy = builder_.clone(*op);
    copy->setOperands(operands);
    if (copy->getResult(0).getType().isIndex())
      copy->getResult(0).setType(builder_.getI32Type());
    return copy->getResult(0);
  }

  void replaceByNarrow(Operation *op) {
    Value result = op->getResult(0);
    Value narrowed = copyNarrow(op);
    result.replaceAllUsesWith(result.getType().isIndex() ? widen(narrowed, rangeOf(result))
                                                         : narrowed);
  }

  void narrowCounter(scf::ForOp loop) {
    Value counter = loop.getInductionVar();
    Value start = loop.getLowerBound();
    Value end = loop.getUpperBound();
    Value step = loop.getStep();
    if (!counter.getType().isIndex())
      return;
    setRange(counter, least(start), std::max(most(end), INT64_MIN + 1) - 1);
    if (!fits(start) || !fits(end) || !fits(step) || most(end) + most(step) > INT32_MAX)
      return;

    ConstantIntRanges range = rangeOf(counter);
    loop.setLowerBound(narrow(start));
    loop.setUpperBound(narrow(end));
    loop.setStep(narrow(step));
    counter.setType(builder_.getI32Type());
    builder_.setInsertionPointToStart(loop.getBody());
    Value wide = widen(counter, range);
    counter.replaceAllUsesExcept(wide, wide.getDefiningOp());
  }

  /// Dynamic sizes have no bound, but are nearly always small.
  void bypassLongDivision(Operation *op) {
    Value result = op->getResult(0);
    Value both = arith::OrIOp::create(builder_, op->getOperand(0), op->getOperand(1));
    Value isShort = arith::CmpIOp::create(builder_, arith::CmpIPredicate::ule, both,
                                          arith::ConstantIndexOp::create(builder_, UINT32_MAX));
    auto choice = scf::IfOp::create(builder_, result.getType(), isShort, /*withElseRegion=*/true);

    builder_.setInsertionPointToStart(choice.thenBlock());
    Value ofShort = arith::IndexCastUIOp::create(builder_, result.getType(), copyNarrow(op));
    scf::YieldOp::create(builder_, ofShort);
    builder_.setInsertionPointToStart(choice.elseBlock());
    scf::YieldOp::create(builder_, builder_.clone(*op)->getResult(0));

    ranges_.try_emplace(choice.getResult(0), rangeOf(result));
    result.replaceAllUsesWith(choice.getResult(0));
  }

  void eraseUnusedArithmetic() {
    SmallVector<Operation *> ops;
    kernel_.walk([&](Operation *op) { ops.push_back(op); });
    for (Operation *op : llvm::reverse(ops))
      if (isa<arith::ArithDialect>(op->getDialect()) && op->use_empty())
        op->erase();
  }

  func::FuncOp kernel_;
  ImplicitLocOpBuilder builder_;
  DenseMap<Value, ConstantIntRanges> ranges_;
  NearAccesses near_;
};

} // namespace

NearAccesses narrowIndices(func::FuncOp kernel, std::optional<int64_t> tiles) {
  return Narrowing(kernel, tiles).run();
}

Value narrowSourceOf(Value index) {
  Operation *op = index.getDefiningOp();
  bool isWidened = isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp>(op) &&
                   op->getOperand(0).getType().isInteger(32);
  return isWidened ? op->getOperand(0) : nullptr;
}

} // namespace tegula::spirv
