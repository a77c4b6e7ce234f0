// The builder that all lowerings write through.
//
// It has one way to say that something must hold of sizes: what is false of constants is an error
// now, and what depends on dynamic sizes is checked when the program runs. After a check that two
// sizes are equal, one stands for both.
//
// The first error is reported and remembered, and what is built after it is thrown away. So a
// lowering need only return early where going on would read out of bounds. In a branch or a loop
// that may never run, a check that is false is no error: see `attempt`.
#pragma once

#include "compiler/import/builder/scalar.h"
#include "compiler/import/builder/size.h"

#include <llvm/ADT/ScopedHashTable.h>
#include <mlir/IR/Builders.h>

#include <optional>
#include <string>
#include <tuple>

namespace tegula::building {

/// A check that was found false while compiling.
struct FailedCheck {
  mlir::Location location;
  llvm::StringRef subject;
  std::string message;
};

class GraphBuilder : public mlir::ImplicitLocOpBuilder {
public:
  explicit GraphBuilder(mlir::Location location)
      : ImplicitLocOpBuilder(location, location.getContext()) {}

  /// Names the op that errors and checks are about.
  void setSubject(llvm::StringRef name) { subject_ = name; }
  llvm::StringRef subject() const { return subject_; }
  bool hasFailed() const { return hasFailed_; }

  /// Reports the message unless the condition holds. False from the first error on.
  bool require(bool condition, const llvm::Twine &message);
  /// The same for a condition on sizes. `{0}`, `{1}` and so on stand for `values`.
  void check(Scalar condition, const llvm::Twine &message, llvm::ArrayRef<Size> values = {});
  /// For code that may never run. A check in it that is false is returned instead of reported, and
  /// what `build` made must then be thrown away.
  std::optional<FailedCheck> attempt(llvm::function_ref<void()> build);
  /// Checks that the program stays away from such code, or else fails as the code would have.
  void checkAvoided(Scalar isAvoided, const FailedCheck &failure);
  void checkAtLeast(Size size, int64_t lowest, const llvm::Twine &what);
  /// Checks that two sizes or shapes are equal, and returns the one that is better known.
  Size unify(Size left, Size right, const llvm::Twine &what);
  Shape unify(llvm::ArrayRef<Size> left, llvm::ArrayRef<Size> right, const llvm::Twine &what);
  /// Records an equality that the program itself has checked.
  void assumeEqual(Size left, Size right);
  /// The index that stands for all that are known to equal this one.
  Size resolve(Size index);

  Scalar constant(mlir::Type element, double number);
  Scalar integer(mlir::Type element, const llvm::APInt &pattern);
  Scalar boolean(bool truth) { return constant(getI1Type(), truth ? 1 : 0); }
  /// A value whose own type says all about it.
  Scalar scalar(mlir::Value value) { return {this, value, value.getType()}; }
  Scalar scalar(Size index) { return scalar(valueOf(index)); }
  mlir::Value valueOf(Size index);

  Scalar equal(Size left, Size right);
  Scalar less(Size left, Size right);
  Scalar lessOrEqual(Size left, Size right);
  /// Whether 0 <= position < size.
  Scalar isWithin(Size position, Size size);

  /// An `scf.if` on scalars: only the branch that is taken runs.
  Scalars branch(Scalar condition, llvm::function_ref<Scalars()> ifTrue,
                 llvm::function_ref<Scalars()> ifFalse);

  /// Runs `fill` with the insertion point at the end of a block. What is learnt there stays there.
  void inBlock(mlir::Block &block, llvm::function_ref<void()> fill);
  /// Moves the ops of a block that was built aside to the insertion point.
  void adopt(mlir::Block &block);

  /// Makes an index the first time that its key is seen, so that equal expressions are one value.
  using Key = std::tuple<const void *, const void *, const void *>;
  Size once(const Key &key, llvm::function_ref<Size()> make);
  /// Numbers values from 1, in the order in which they first became indices.
  int64_t serialOf(mlir::Value value) {
    return serials_.try_emplace(value, serials_.size() + 1).first->second;
  }

private:
  llvm::StringRef subject_;
  bool hasFailed_ = false;
  /// Where the innermost attempt takes its failure.
  std::optional<FailedCheck> *attempt_ = nullptr;
  /// The last failure whose code was left out, which may well be the cause of a later error.
  std::optional<FailedCheck> avoided_;
  llvm::DenseMap<mlir::Value, int64_t> serials_;
  llvm::ScopedHashTable<Key, Size> made_;
  llvm::ScopedHashTable<mlir::Value, Size> equals_;
};

/// The values of scalars or of tensors.
template <typename Range>
llvm::SmallVector<mlir::Value> valuesOf(const Range &range) {
  llvm::SmallVector<mlir::Value> values;
  for (const auto &each : range)
    values.push_back(each.value);
  return values;
}

/// Rules build sizes and constants before they know whether those are needed, and tensors of sizes
/// are mostly looked through. Going backwards removes whole chains in one sweep.
void removeUnusedOps(mlir::Block &block);

/// A type as a message spells it.
std::string spell(mlir::Type type);

/// One error for each name that `unsupportedName` gives, at its first use. An op that is supported
/// has the empty name.
mlir::LogicalResult
reportUnsupported(mlir::Operation *root,
                  llvm::function_ref<std::string(mlir::Operation *)> unsupportedName);

} // namespace tegula::building
