// The threads of a workgroup that share one reduction.
//
// Each member reduces every so-manieth element, and then they combine their totals: by shuffles
// with those in their subgroup, and through shared memory with the others. The order is fixed, so
// every member, and every run, gets the same bits.
#pragma once

#include "compiler/kernel/gpu/workgroup.h"

namespace tegula::gpu {

struct TeamShape {
  /// Powers of two.
  int64_t members = 1;
  int64_t teams = 1;
  /// Whether neighbouring threads are of one team, as suits a reduction along rows. Otherwise they
  /// are of neighbouring teams, as suits one down columns.
  bool isAlongRows = true;

  int64_t threads() const { return members * teams; }
};

/// For `count` reductions of `length` elements each.
TeamShape chooseTeams(const Machine &machine, Index count, Index length, bool isAlongRows);

class Team {
public:
  Team(Workgroup &workgroup, TeamShape shape) : workgroup_(workgroup), shape_(shape) {}

  /// Of this thread's team in the workgroup, and of this thread in its team.
  Index number() const;
  Index member() const;

  /// Runs `body` for this member's share of the indices below `length`. `sums` is as for `SumLoop`.
  Values loop(Index length, mlir::ValueRange totals, llvm::ArrayRef<mlir::Type> sums,
              llvm::function_ref<void(Index, Values &totals)> body);

  /// The whole team's total, for every member. All threads of the workgroup must call it.
  mlir::Value combine(mlir::Operation *combiner, mlir::Value partial);

  /// Runs `body` on one member, if `condition` holds.
  void once(mlir::Value condition, llvm::function_ref<void()> body);

private:
  Workgroup &workgroup_;
  TeamShape shape_;
};

} // namespace tegula::gpu
