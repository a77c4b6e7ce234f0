// From StableHLO and chlo to the graph form.
//
// The readers hand over functions with no calls, composites or tuples left. Their ops are generic,
// and their attributes are builtin ones: lists are dense arrays, enumerations are strings and
// structures are dictionaries. Nothing has checked them yet, so the lowering does.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula::stablehlo {

/// Rewrites every function into the graph form of forms.h, with signless types. Ops of upstream's
/// dialects stay. Reports all unsupported ops at once, or else the first ill-formed one.
mlir::LogicalResult lowerToGraph(mlir::ModuleOp module);

} // namespace tegula::stablehlo
