// Shardy's text for meshes and shardings.
//
// A mesh, `<["x"=2, "y"=4], device_ids=[...]>`, is an array of devices with named axes. A sharding,
// `<@mesh, [{"x", "y":(1)2}, {?}], unreduced={"y":(2)2}>`, lists for each dimension the axes that
// cut it, the major one first. `"y":(2)2` is the factor of 2 that follows a factor of 2 in "y". A
// `?` lets the compiler cut further. StableHLO's own meshes, for replica groups, mean the same.
#pragma once

#include "compiler/import/stablehlo/sharding/distribution.h"

#include <llvm/ADT/StringMap.h>
#include <mlir/IR/BuiltinOps.h>

namespace tegula::stablehlo {

constexpr llvm::StringLiteral kShardyShardingAttr = "sdy.sharding";

using AxisNames = llvm::SmallVector<llvm::StringRef>;

/// The axes along which each process works on its own, at the edge of a manual computation.
struct ManualAxes {
  AxisNames own;
  /// Of the computations around it.
  AxisNames outer;
};

/// Each method reports an error at its `location`.
class ShardyParser {
public:
  /// Finds the module's meshes.
  explicit ShardyParser(mlir::ModuleOp module);

  /// The most devices that a well-formed one has.
  int64_t largestMeshSize() const;

  /// One sharding, or a list, for values of `types`. With `manual`, only its own axes cut them.
  mlir::FailureOr<llvm::SmallVector<StatedSharding, 1>>
  parseShardings(mlir::Attribute text, mlir::TypeRange types, int64_t processCount,
                 mlir::Location location, const ManualAxes *manual = nullptr) const;

  static mlir::FailureOr<AxisNames> parseManualAxes(mlir::Attribute text, mlir::Location location);

  /// `replica_group_mesh_axes<...>` as the matrix that lists each group.
  mlir::FailureOr<mlir::Attribute> parseReplicaGroups(mlir::Attribute text,
                                                      mlir::Location location) const;

private:
  /// By name, text that starts with the mesh.
  llvm::StringMap<llvm::StringRef> meshes_;
};

} // namespace tegula::stablehlo
