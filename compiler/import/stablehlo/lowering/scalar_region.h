// Combiners and comparators.
//
// StableHLO writes them as functions of rank-0 tensors. Here they are applied to scalars, inside
// the loop nest of the op that owns them. Quantized elements travel as the numbers they stand for.
#pragma once

#include "compiler/import/stablehlo/lowering/rules.h"

namespace tegula::stablehlo {

using Types = llvm::SmallVector<mlir::Type>;

/// Emits the region at the insertion point. The arguments are converted to the types that it takes.
/// It must return scalars of the types `results`, and after an error zeros stand in for them.
Scalars applyRegion(const SourceOp &op, mlir::Region &region, llvm::ArrayRef<Scalar> arguments,
                    llvm::ArrayRef<mlir::Type> results);

} // namespace tegula::stablehlo
