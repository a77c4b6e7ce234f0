#include "compiler/kernel/sort_keys.h"

#include <llvm/ADT/SetVector.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/Operation.h>
#include <mlir/IR/OperationSupport.h>

using namespace mlir;

namespace tegula {
namespace {

/// Finds twins: pairs of values that are the same function of the left and of the right element.
class Twins {
public:
  explicit Twins(Block &comparator) {
    for (unsigned number = 0; number < comparator.getNumArguments(); number += 2)
      add({comparator.getArgument(number), comparator.getArgument(number + 1)});

    // The later of two twins finds the earlier among the users of its operand's twin.
    for (Operation &op : comparator.without_terminator()) {
      const auto *operand = llvm::find_if(
          op.getOpOperands(), [&](OpOperand &each) { return pairs_.contains(each.get()); });
      if (operand == op.getOpOperands().end() || op.getNumResults() != 1 || op.getNumRegions() > 0)
        continue;

      bool isLeft = pairs_.at(operand->get()).left == operand->get();
      for (Operation *other : twinOf(operand->get()).getUsers()) {
        if (other->getBlock() != &comparator || !other->isBeforeInBlock(&op) ||
            !mirrors(&op, other, isLeft) || pairs_.contains(other->getResult(0)))
          continue;
        add(isLeft ? SortKey{op.getResult(0), other->getResult(0)}
                   : SortKey{other->getResult(0), op.getResult(0)});
        break;
      }
    }
  }

  const SortKey *pairOf(Value value) const {
    auto found = pairs_.find(value);
    return found == pairs_.end() ? nullptr : &found->second;
  }

private:
  void add(SortKey pair) {
    pairs_[pair.left] = pair;
    pairs_[pair.right] = pair;
  }

  Value twinOf(Value value) const {
    const SortKey &pair = pairs_.at(value);
    return pair.left == value ? pair.right : pair.left;
  }

  bool mirrors(Operation *op, Operation *other, bool isLeft) const {
    auto areMirrored = [&](Value own, Value others) {
      if (const SortKey *pair = pairOf(own))
        return success((isLeft ? pair->left : pair->right) == own && twinOf(own) == others);
      return success(areEqualInvariants(own, others, op->getBlock()));
    };
    return OperationEquivalence::isEquivalentTo(op, other, areMirrored, nullptr,
                                                OperationEquivalence::IgnoreLocations);
  }

  /// Whether both are one value from outside the comparator, or equal constants.
  static bool areEqualInvariants(Value one, Value other, Block *comparator) {
    Attribute first;
    Attribute second;
    if (matchPattern(one, m_Constant(&first)) && matchPattern(other, m_Constant(&second)))
      return first == second;
    return one == other && one.getParentBlock() != comparator;
  }

  DenseMap<Value, SortKey> pairs_;
};

} // namespace

SmallVector<SortKey> findSortKeys(Block &comparator) {
  Twins twins(comparator);

  // From the answer backwards, up to the first values that have twins.
  llvm::SetVector<Value> needed;
  needed.insert_range(comparator.getTerminator()->getOperands());
  for (Operation &op : llvm::reverse(comparator.without_terminator())) {
    bool isNeeded = llvm::any_of(op.getResults(), [&](Value result) {
      return needed.contains(result) && !twins.pairOf(result);
    });
    if (isNeeded)
      op.walk([&](Operation *inner) { needed.insert_range(inner->getOperands()); });
  }

  SmallVector<SortKey> keys;
  DenseSet<Value> seen;
  for (Value value : needed)
    if (const SortKey *pair = twins.pairOf(value); pair && seen.insert(pair->left).second)
      keys.push_back(*pair);
  return keys;
}

} // namespace tegula
