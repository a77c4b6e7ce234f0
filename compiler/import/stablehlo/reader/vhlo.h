// VHLO, the dialect of StableHLO's portable artifacts.
//
// It is StableHLO frozen. An op that changes gets a new name (`gather_v1`, `gather_v2`), every
// attribute is present even where it has its default value, and structures are spread out into
// their fields. So one reader takes artifacts of every age, and upgrading an op is a matter of
// dropping its suffix and gathering its fields.
#pragma once

#include <mlir/Bytecode/BytecodeImplementation.h>
#include <mlir/IR/BuiltinOps.h>

#include <string>
#include <vector>

namespace tegula::stablehlo {

std::vector<std::string> versionedOpNames();

mlir::LogicalResult readVersionedProperties(mlir::DialectBytecodeReader &reader,
                                            mlir::OperationState &state);

/// Replaces each vhlo op by its stablehlo or func op.
mlir::LogicalResult upgradeVersionedOps(mlir::ModuleOp module);

} // namespace tegula::stablehlo
