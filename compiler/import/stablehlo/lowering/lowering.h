// From StableHLO and chlo to the graph form.
//
// The readers hand over functions with no calls, composites or tuples left. Their ops are generic,
// and their attributes are builtin ones: lists are dense arrays, enumerations are strings and
// structures are dictionaries. Nothing has checked them yet, so the lowering does.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula::stablehlo {

/// One error for each op or custom call that has no rule, at its first use.
mlir::LogicalResult reportUnsupportedOps(mlir::ModuleOp module);

/// Rewrites every function into the graph form of forms.h, with signless types. Ops of upstream's
/// dialects stay. Reports the first op that is ill-formed.
mlir::LogicalResult lowerToGraph(mlir::ModuleOp module);

} // namespace tegula::stablehlo
