#include "compiler/graph/simplify/sweep.h"

#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/verify/verification.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula {
namespace {

bool isControlFlow(Operation *op) {
  return op->getNumRegions() > 0 && !isTensorArithmetic(op);
}

bool isShareable(Operation *op) {
  if (op->hasTrait<OpTrait::IsTerminator>())
    return false;
  return isTensorArithmetic(op) || isa<tg::CheckOp>(op) || isMemoryEffectFree(op);
}

} // namespace

OpKey OpKey::of(Operation *op) {
  // Of two checks of one condition only the first can fail, whatever their messages.
  if (auto check = dyn_cast<tg::CheckOp>(op))
    return {op, static_cast<unsigned>(hash_value(Value(check.getCondition())))};

  // Values inside `op` differ between equal ops, so only those from outside count.
  auto hashOperand = [&](Value value) {
    bool isInside =
        op->getNumRegions() > 0 && op->isAncestor(value.getParentBlock()->getParentOp());
    return isInside ? llvm::hash_code(0) : hash_value(value);
  };

  llvm::hash_code hash(0);
  op->walk([&](Operation *part) {
    hash = llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                        part, hashOperand, OperationEquivalence::ignoreHashValue,
                                        OperationEquivalence::IgnoreLocations));
  });
  return {op, static_cast<unsigned>(hash)};
}

bool OpKey::isEqual(const OpKey &left, const OpKey &right) {
  if (left.op == right.op)
    return true;
  for (Operation *marker : {getEmptyKey().op, getTombstoneKey().op})
    if (left.op == marker || right.op == marker)
      return false;
  if (isa<tg::CheckOp>(left.op) && isa<tg::CheckOp>(right.op))
    return left.op->getOperand(0) == right.op->getOperand(0);
  return left.hash == right.hash && OperationEquivalence::isEquivalentTo(
                                        left.op, right.op, OperationEquivalence::IgnoreLocations);
}

FailureOr<bool> Sweep::run(func::FuncOp function) {
  SeenOps seen;
  seen_ = &seen;
  hasChanged_ = false;
  for (Block &block : function.getBody())
    visitBlock(block);

  seen_ = nullptr;
  serials_.clear();
  remembered_.clear();
  if (hasFailed_)
    return failure();
  return hasChanged_;
}

void Sweep::visitBlock(Block &block) {
  SeenOps::ScopeTy seenHere(*seen_);
  llvm::ScopedHashTableScope<Value, Value> equalHere(equals_);

  // After a change the sweep goes on from the last op that it was done with.
  Operation *done = nullptr;
  while (!hasFailed_ && !isUnreachable_) {
    Block::iterator next = done ? std::next(done->getIterator()) : block.begin();
    if (next == block.end())
      break;
    if (visit(&*next))
      hasChanged_ = true;
    else
      done = &*next;
  }
  isUnreachable_ = false;
}

void Sweep::visitRegions(Operation *op) {
  auto visitBlocks = [&] {
    for (Region &region : op->getRegions())
      for (Block &block : region)
        visitBlock(block);
  };
  if (isControlFlow(op))
    return visitBlocks();

  // Scalar code shares nothing with host code: what it took from there would be a kernel's
  // argument.
  SeenOps seenInside;
  llvm::SaveAndRestore outerSeen(seen_, &seenInside);
  llvm::SaveAndRestore outerTensorOp(tensorOp_, op);
  visitBlocks();
  removeDeadCode(op);
}

/// Gives whether `op` was changed or replaced.
bool Sweep::visit(Operation *op) {
  if (isOpTriviallyDead(op)) {
    op->erase();
    return true;
  }
  for (OpOperand &operand : op->getOpOperands())
    if (Value equal = representative(operand.get()); equal != operand.get())
      operand.set(equal);

  // Control flow changes before its regions are visited, so that they are visited once.
  if (isControlFlow(op)) {
    if (applyRules(op))
      return true;
    visitRegions(op);
    return false;
  }

  if (op->getNumRegions() > 0)
    visitRegions(op);
  if (!isShareable(op))
    return applyRules(op);

  OpKey key = OpKey::of(op);
  if (share(op, key) || applyRules(op))
    return true;
  seen_->insert(key, op);
  if (!tensorOp_ && op->getNumResults() == 1 && op->getResult(0).getType().isIndex())
    serials_.try_emplace(op, serials_.size() + 1);
  return false;
}

bool Sweep::applyRules(Operation *op) {
  setInsertionPoint(op);
  return rules_(op, *this);
}

bool Sweep::share(Operation *op, const OpKey &key) {
  Operation *earlier = seen_->lookup(key);
  if (!earlier)
    return false;

  // Fusion stays within a block, and would have computed these for free.
  if (earlier->getBlock() != op->getBlock() && isTensorArithmetic(op) && !isReduction(op))
    return false;

  bool isRemembered = earlier->getBlock() == nullptr;
  return replace(op, isRemembered ? ValueRange(earlier->getOperands()) : earlier->getResults());
}

bool Sweep::replace(Operation *op, ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
  return true;
}

bool Sweep::replaceAndRemember(Operation *op, Value value) {
  // `value` may yet be replaced in its turn. An op outside the program that uses it follows that.
  OpBuilder outside(getContext());
  Operation *answer = UnrealizedConversionCastOp::create(outside, op->getLoc(), TypeRange(), value);
  op->getResult(0).replaceAllUsesWith(value);
  op->remove();

  seen_->insert(OpKey::of(op), answer);
  remembered_.emplace_back(op);
  remembered_.emplace_back(answer);
  return true;
}

void Sweep::assumeEqual(Value left, Value right) {
  auto age = [&](Value value) {
    return matchPattern(value, m_Constant()) ? -1 : serials_.lookup(value.getDefiningOp());
  };
  left = representative(left);
  right = representative(right);
  if (age(right) < age(left))
    std::swap(left, right);
  if (left != right)
    equals_.insert(right, left);
}

bool Sweep::areEqual(OpFoldResult left, OpFoldResult right) const {
  auto resolve = [&](OpFoldResult size) {
    auto value = dyn_cast<Value>(size);
    return value ? OpFoldResult(representative(value)) : size;
  };
  return isEqualConstantIntOrValue(resolve(left), resolve(right));
}

Value Sweep::representative(Value value) const {
  while (Value equal = equals_.lookup(value))
    value = equal;
  return value;
}

void removeDeadCode(Operation *root) {
  for (Region &region : root->getRegions()) {
    for (Block &block : region) {
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
        if (isOpTriviallyDead(&op))
          op.erase();
        else
          removeDeadCode(&op);
      }
    }
  }
}

} // namespace tegula
