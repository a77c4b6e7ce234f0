// A product on a CPU has three parts, which its schedule names: this loop nest, a source for each
// matrix (sources.h) and a multiplier (multiplier.h). schedule/cpu/product.h shows the loops.
#pragma once

#include "compiler/kernel/cpu/product/multiplier.h"

namespace tegula::cpu {

class LoopNest {
public:
  /// Takes its scratch from the emitter. `plan` must outlive it. `left` stands in for the left
  /// matrix, if the plan says so. A block of whole rows may be limited to `mostColumns`.
  explicit LoopNest(const ProductPlan &plan, ScratchMatrix left = {}, Index mostColumns = {});

  ScratchMatrix sums() const { return block_.sums; }

  /// Makes this block the current one, and computes its sums. `epilogue` has the ops that follow
  /// the generic, if `finish` is to run them. With `steps`, whose ends are multiples of the
  /// register tile's columns, a given left matrix has just those, and the rest counts as zero.
  void multiply(Index batch, Span rows, Span columns, const Placement *epilogue = nullptr,
                Span steps = {});
  /// Runs the epilogue on the current block, and stores the kernel's results.
  void finish();
  /// The same for a block whose sums the caller has written.
  void finish(Index batch, Span rows, Span columns, const Placement &epilogue);

  /// The element of the generic's result. `row` and `column` count from the start of the matrix,
  /// and lie in the current block.
  mlir::Value element(Index row, Index column);

private:
  void forEachStrip(llvm::function_ref<void(const Strip &)> body);
  void forEachSum(llvm::function_ref<void(Index place)> body);
  void bankIfDue();
  void addBanked();

  ProductBlock block_;
  VectorBuilder &builder_;
  const ProductSchedule &schedule_;
  std::unique_ptr<Multiplier> multiplier_;
  std::unique_ptr<LeftSource> left_;
  std::unique_ptr<RightSource> right_;
  /// With many blocks of depth the sums are partial ones, and every few blocks they are banked
  /// (sum_loop.h) here.
  Buffer banked_;
};

} // namespace tegula::cpu
