// XLA's text for a sharding, as `mhlo.sharding` holds it.
//
// `{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}` is an array of devices, here of 2x1x2. A
// device holds the part that has its position in the array. Dimensions beyond the tensor's own say
// which devices hold copies, addends, or values of their own (`manual`). `<=[2,2]T(1,0)` stands for
// the devices in order, in that shape, transposed. A tuple is its leaves in one more pair of
// braces.
#pragma once

#include "compiler/import/stablehlo/sharding/distribution.h"

#include <mlir/IR/Location.h>

namespace tegula::stablehlo {

constexpr llvm::StringLiteral kXlaShardingAttr = "mhlo.sharding";

/// Of a value of `type`. Reports an error at `location`.
mlir::FailureOr<StatedSharding> parseXlaSharding(mlir::Attribute text, mlir::Type type,
                                                 int64_t processCount, mlir::Location location);

/// The leaves of a tuple. Anything else is its own only leaf.
llvm::SmallVector<mlir::Attribute> leavesOfSharding(mlir::Attribute text);

/// The text for each of `count` leaves. What is no tuple of that many is repeated.
llvm::SmallVector<mlir::Attribute> shardingsOfLeaves(mlir::Attribute text, size_t count);

} // namespace tegula::stablehlo
