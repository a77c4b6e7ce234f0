// What the multipliers for small integers and 16-bit floats share.
//
// Multiplying 32-bit lanes wastes most of their bits on factors that came from bytes. Most CPUs can
// instead multiply the two or four factors in each lane and add up the products, so such a matmul
// takes several steps of depth at once. A bundle of them travels as one integer, and is packed and
// broadcast like any other element.
#pragma once

#include "compiler/kernel/cpu/product/multiplier.h"

namespace tegula::cpu {

class DotMultiplier : public RegisterMultiplier {
public:
  explicit DotMultiplier(ProductBlock &block)
      : RegisterMultiplier(block), dot_(block.schedule.dot.value_or(Dot())),
        instruction_(dot_.instruction()) {}

  mlir::Type elementType() const override;
  /// The bundle that starts at `loops`.
  mlir::Value read(const Contraction::Side &side, const Position &loops) override;
  mlir::Value readGiven(Index step, llvm::function_ref<mlir::Value(Index)> elementAt) override;

protected:
  /// The same bits, as a vector of `element`.
  mlir::Value recast(mlir::Value vector, mlir::Type element);
  /// A vector of bundles as one of their factors.
  mlir::Value unbundle(mlir::Value bundles);
  /// `number` in the type of `model`.
  mlir::Value integerLike(mlir::Value model, int64_t number);
  /// The instruction, or its variant of that suffix.
  mlir::Value call(mlir::Value sums, mlir::Value first, mlir::Value second,
                   llvm::StringRef suffix = "");

  Dot dot_;
  const DotInstruction &instruction_;

private:
  using FactorAt = llvm::function_ref<mlir::Value(Index step)>;

  mlir::Value readStored(const Position &loops);
  mlir::Value readBundle(Index first, bool variesAcross, FactorAt factorAt);
  mlir::Value readAlongDepth(Index start, int64_t bundles, FactorAt factorAt);
  mlir::Value orZero(mlir::Value remaining, mlir::Value bits);
  mlir::Value narrow(mlir::Value factor);
  mlir::Value join(llvm::ArrayRef<mlir::Value> factors);
};

} // namespace tegula::cpu
