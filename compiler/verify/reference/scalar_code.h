// Runs the scalar code in the region of a tensor op, for a batch of elements at a time.
//
// Every value has a *register* with a number for each lane. A branch divides the lanes between its
// arms. A lane whose condition is in doubt takes both, and gets a result that covers the two.
#pragma once

#include "compiler/verify/reference/scalar_ops.h"
#include "compiler/verify/reference/scope.h"

#include <mlir/Dialect/SCF/IR/SCF.h>

#include <deque>

namespace tegula::reference {

/// The registers of a few dozen ops then fit in a core's own cache.
constexpr int64_t kMostLanes = 128;

/// A position in a nest of loops for each lane.
class Positions {
public:
  explicit Positions(Shape sizes) : sizes_(std::move(sizes)), coordinates_(sizes_.size()) {}

  /// How many positions `loops` have together.
  int64_t countIn(llvm::ArrayRef<unsigned> loops) const;

  /// Puts the lanes at the positions of `loops` from number `first` on, in row-major order.
  void spread(llvm::ArrayRef<unsigned> loops, int64_t first, int64_t laneCount);
  /// Puts them all at that one position.
  void gather(llvm::ArrayRef<unsigned> loops, int64_t number, int64_t laneCount);

  const int64_t *along(unsigned loop) const { return coordinates_[loop].data(); }

private:
  Shape sizes_;
  std::vector<std::array<int64_t, kMostLanes>> coordinates_;
};

class ScalarCode {
public:
  /// `positions` is what `linalg.index` reads. The second of each pair of `twins` is an argument
  /// that always equals the first.
  ScalarCode(mlir::Block &block, const Scope &scope, int64_t laneCount,
             const Positions *positions = nullptr,
             llvm::ArrayRef<std::pair<mlir::Value, mlir::Value>> twins = {});

  /// That of a value from outside the block has the value in every lane.
  Number *registerOf(mlir::Value value);
  Number *argument(unsigned number) const { return arguments_[number]; }
  const Number *yielded(unsigned number) const { return yielded_[number]; }

  void run(int64_t laneCount) const;

private:
  using Step = std::function<void(Lanes)>;
  using Registers = llvm::SmallVector<Number *>;

  Number *newRegister(const Number &initial = {});
  Registers registersOf(mlir::ValueRange values);
  Step translate(mlir::Block &block);
  Step translate(mlir::OpResult result);
  Step translateExtract(mlir::Operation *op);
  Step translate(mlir::scf::IfOp branch);
  Step translate(mlir::scf::ForOp loop);
  Step translate(mlir::scf::WhileOp loop);
  Step move(mlir::ValueRange from, mlir::ValueRange to);

  const Scope &scope_;
  int64_t laneCount_;
  const Positions *positions_;
  std::deque<std::vector<Number>> storage_;
  llvm::DenseMap<mlir::Value, Number *> registers_;
  Registers arguments_;
  Registers yielded_;
  Step body_;
};

} // namespace tegula::reference
