// A body with two totals that compares each with its term, and keeps the one or the other: an
// argmax or an argmin, in any spelling.
//
// Such a body sees nothing of its values but their order. So what it does with a few samples of
// each type, it does with all.
#pragma once

#include <llvm/ADT/SetVector.h>
#include <mlir/Dialect/Arith/IR/Arith.h>

#include <optional>

namespace tegula {

struct Selection {
  /// The bits of both totals, or of both terms.
  using Sample = llvm::SmallVector<llvm::APInt, 2>;

  llvm::SmallVector<mlir::Value> totals;
  llvm::SmallVector<mlir::Value> terms;
  llvm::SmallVector<mlir::arith::SelectOp> choices;
  /// The choices and all that they need, each after its operands.
  llvm::SetVector<mlir::Operation *> ops;

  /// Runs the ops on other totals and terms, and gives what stands for each of `wanted`.
  template <typename T, typename Apply>
  llvm::SmallVector<T> run(llvm::ArrayRef<T> left, llvm::ArrayRef<T> right,
                           llvm::ArrayRef<mlir::Value> wanted, Apply apply) const {
    llvm::SmallDenseMap<mlir::Value, T, 32> known{
        {totals[0], left[0]}, {totals[1], left[1]}, {terms[0], right[0]}, {terms[1], right[1]}};
    auto lookUp = [&](mlir::Value value) { return known.lookup(value); };
    for (mlir::Operation *op : ops)
      known[op->getResult(0)] = apply(op, llvm::map_to_vector(op->getOperands(), lookUp));
    return llvm::map_to_vector(wanted, lookUp);
  }

  llvm::SmallVector<mlir::Value> nexts() const {
    return {choices[0]->getResult(0), choices[1]->getResult(0)};
  }
  llvm::SmallVector<Sample> samples() const;
  Sample choose(const Sample &total, const Sample &term) const;

  /// If the body keeps the better pair by some ranking, in whichever order they come: the worst.
  std::optional<llvm::SmallVector<mlir::TypedAttr>> identities() const;
};

/// Whether the type has what identities need. The 8-bit and smaller floats may lack an infinity.
inline bool hasExtremes(mlir::Value total) {
  mlir::Type type = total.getType();
  return type.isInteger() || (mlir::isa<mlir::FloatType>(type) && type.getIntOrFloatBitWidth() > 8);
}

/// `totals` are the arguments of a body that yields their next values.
std::optional<Selection> matchSelection(llvm::ArrayRef<mlir::BlockArgument> totals);

} // namespace tegula
