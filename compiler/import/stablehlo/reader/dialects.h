// The dialects of StableHLO's exports: stablehlo, chlo, vhlo and sdy.
//
// They exist to be read. Whether a program came as text, as bytecode or as a portable artifact, and
// in whichever year, `normalize` leaves the same ops: today's names, with the attributes that
// op_table.h lists, all of them builtin.
#pragma once

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/DialectRegistry.h>

namespace tegula::stablehlo {

void registerDialects(mlir::DialectRegistry &registry);

/// To be called on a module that was just read, before it is verified.
mlir::LogicalResult normalize(mlir::ModuleOp module);

/// Checks a normalized op against its row of the table: counts, and the kinds of attributes.
mlir::LogicalResult verifyAgainstTable(mlir::Operation *op);

} // namespace tegula::stablehlo
