// One pass of the simplifier over a function, in program order.
//
// When the sweep reaches an op, its operands are as simple as they will get, so a rule only has to
// look at one op and at those that made its operands. A rule may change that op, replace it, and
// add ops next to it, which are visited in their turn. It never changes an earlier op. That keeps
// the table of ops seen so far valid, so equal ops are shared in the same pass, and it makes the
// time linear in the length of the program. What dies on the way is left for `removeDeadCode`.
#pragma once

#include <llvm/ADT/ScopedHashTable.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/OwningOpRef.h>

#include <cstdint>
#include <vector>

namespace tegula {

/// An op as a key under which equal ops meet.
struct OpKey {
  mlir::Operation *op = nullptr;
  unsigned hash = 0;

  static OpKey of(mlir::Operation *op);

  static OpKey getEmptyKey() { return {llvm::DenseMapInfo<mlir::Operation *>::getEmptyKey()}; }
  static OpKey getTombstoneKey() {
    return {llvm::DenseMapInfo<mlir::Operation *>::getTombstoneKey()};
  }
  static unsigned getHashValue(const OpKey &key) { return key.hash; }
  static bool isEqual(const OpKey &left, const OpKey &right);
};

/// As a builder, it inserts before the op that is being visited.
class Sweep : public mlir::OpBuilder {
public:
  /// Tries the rules on an op, and says whether one of them changed anything.
  using Rules = bool (*)(mlir::Operation *, Sweep &);

  Sweep(mlir::MLIRContext *context, Rules rules) : OpBuilder(context), rules_(rules) {}

  /// Gives whether anything changed. Fails if a rule called `fail`.
  mlir::FailureOr<bool> run(mlir::func::FuncOp function);

  /// Erases the op that is being visited. Gives true, for a rule to return.
  bool replace(mlir::Operation *op, mlir::ValueRange values);
  /// The same, and equal ops that come later get `value` without asking the rules again.
  bool replaceAndRemember(mlir::Operation *op, mlir::Value value);

  /// The tensor op whose scalar code is being visited, or null in host code.
  mlir::Operation *enclosingTensorOp() const { return tensorOp_; }

  /// Makes the rest of this block use one of two equal scalars in the place of the other.
  void assumeEqual(mlir::Value left, mlir::Value right);
  bool areEqual(mlir::OpFoldResult left, mlir::OpFoldResult right) const;

  /// Leaves the rest of this block as it is, because it never runs.
  void skipRestOfBlock() { isUnreachable_ = true; }
  /// Ends the sweep, after an error was reported.
  void fail() { hasFailed_ = true; }

private:
  using SeenOps = llvm::ScopedHashTable<OpKey, mlir::Operation *, OpKey>;

  void visitBlock(mlir::Block &block);
  void visitRegions(mlir::Operation *op);
  bool visit(mlir::Operation *op);
  bool applyRules(mlir::Operation *op);
  bool share(mlir::Operation *op, const OpKey &key);
  mlir::Value representative(mlir::Value value) const;

  Rules rules_;
  SeenOps *seen_ = nullptr;
  llvm::ScopedHashTable<mlir::Value, mlir::Value> equals_;
  /// The order in which the scalar ops of the host code were visited, from 1.
  llvm::DenseMap<mlir::Operation *, int64_t> serials_;
  std::vector<mlir::OwningOpRef<mlir::Operation *>> remembered_;

  mlir::Operation *tensorOp_ = nullptr;
  bool hasChanged_ = false;
  bool hasFailed_ = false;
  bool isUnreachable_ = false;
};

/// Erases the ops under `root` that have no effect and whose results nothing needs.
void removeDeadCode(mlir::Operation *root);

} // namespace tegula
