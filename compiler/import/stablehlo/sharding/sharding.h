// Makes a program for several devices the program of one process.
//
// Afterwards every tensor has the shape of a shard, processes meet only in StableHLO's collectives,
// and the arguments and results have the `tg.sharding` of ir/dialect/sharding.h. A program comes in
// one of three states:
//
// - It is partitioned already, and says so with `tegula.partitioned` or with XLA's marks.
// - It has collectives or replicas and no shardings. Each process then has tensors of its own, and
//   the whole is a stack of them.
// - It is written on whole tensors, with shardings and manual computations (`shard_map`). See
//   partitioning.h.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula::stablehlo {

/// On a module whose signatures were of whole tensors, as the sizes that a user gives are.
constexpr llvm::StringLiteral kWasWholeAttr = "tegula.was_whole";

/// The first step, while there still are calls. Spells out the replica groups and the number of
/// partitions where only a mesh gives them, and restores what old exports hid in strings.
mlir::LogicalResult spellOutShardings(mlir::ModuleOp module);

/// Whether `partitionAmongProcesses` needs the op. Any other annotation can be dropped.
bool guidesPartitioning(mlir::Operation *op);

/// Does nothing to a program for one device. There must be no calls and no tuples left.
mlir::LogicalResult partitionAmongProcesses(mlir::ModuleOp module);

} // namespace tegula::stablehlo
