// The passes over a row (see row_plan.h), made by a team.
//
// Arithmetic is cheap on a GPU and scratch is not, so each pass computes all that it needs.
#pragma once

#include "compiler/kernel/gpu/team.h"
#include "compiler/kernel/row_plan.h"

namespace tegula::gpu {

class TeamRow {
public:
  /// `outer` is the position of the team's row.
  TeamRow(Emitter &emitter, Team &team, const Placement &placement, Position outer)
      : emitter_(emitter), team_(team), placement_(placement), outer_(std::move(outer)) {}

  /// One total for each reduction of the pass.
  Values start(const RowPass &pass);
  void accumulate(const RowPass &pass, llvm::ArrayRef<Index> inner, Values &totals);
  /// Afterwards the generator has the narrow values that the pass has made possible.
  void finish(const RowPass &pass, mlir::ValueRange totals);

  Position positionOf(mlir::Value placed, llvm::ArrayRef<Index> inner = {});
  mlir::Value element(mlir::Value placed, llvm::ArrayRef<Index> inner = {});

private:
  Emitter &emitter_;
  Team &team_;
  const Placement &placement_;
  Position outer_;
};

} // namespace tegula::gpu
