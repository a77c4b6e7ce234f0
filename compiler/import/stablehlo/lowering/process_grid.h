// StableHLO's processes: a grid of replicas by partitions, in which a process's rank is its
// row-major number.
//
// A collective lists replicas, partitions or ranks, by whether it has a channel and
// `use_global_device_ids`. Here they all become ranks.
#pragma once

#include "compiler/import/builder/exchanges.h"
#include "compiler/import/stablehlo/lowering/rules.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula::stablehlo {

struct ProcessGrid {
  /// Reports counts that cannot be.
  static mlir::FailureOr<ProcessGrid> of(mlir::ModuleOp module);
  /// For an op in a module whose counts have passed.
  static ProcessGrid of(const SourceOp &op);

  int64_t size() const { return replicas * partitions; }

  int64_t replicas = 1;
  int64_t partitions = 1;
};

using RankLists = llvm::SmallVector<llvm::SmallVector<int32_t>>;

/// From `replica_groups`, or a permute's `source_target_pairs`. The lists may differ in length.
RankLists rankListsOf(const SourceOp &op);

/// Requires that the lists be of one length and right for the kind.
Groups groupsFor(const SourceOp &op, format::ExchangeKind kind, const RankLists &lists);

} // namespace tegula::stablehlo
