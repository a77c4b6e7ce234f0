// The threads of a workgroup that share one reduction.
//
// Each member reduces every so-manieth element, and then they merge their totals: by shuffles
// with those in their subgroup, and through shared memory with the others. The order is fixed, so
// every member, and every run, gets the same bits.
#pragma once

#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/totals.h"

namespace tegula::gpu {

class Team {
public:
  Team(Workgroup &workgroup, TeamSchedule shape) : workgroup_(workgroup), shape_(shape) {}

  /// Of this thread's team in the workgroup, and of this thread in its team.
  Index number() const;
  Index member() const;

  /// Runs `body` for this member's share of the indices below `length`. `sums` is as for `SumLoop`,
  /// and the body adds `terms` to each.
  Values loop(Index length, mlir::ValueRange totals, llvm::ArrayRef<mlir::Type> sums,
              llvm::function_ref<void(Index, Values &totals)> body, int64_t terms = 1);

  /// The whole team's totals, for every member. All threads of the workgroup must call it.
  Values merge(const Totals &code, Values totals);
  /// Ends a pass over the row, with those totals.
  void finish(const Row &row, const RowPass &pass, mlir::ValueRange totals) {
    row.finish(pass, totals, std::bind_front(&Team::merge, this));
  }

  /// Runs `body` on one member, if `condition` holds.
  void once(mlir::Value condition, llvm::function_ref<void()> body);

private:
  Workgroup &workgroup_;
  TeamSchedule shape_;
};

} // namespace tegula::gpu
