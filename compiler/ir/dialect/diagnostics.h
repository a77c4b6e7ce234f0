// Whose fault an error is.
//
// A stage reports an error through MLIR and returns failure. The driver prints it and picks the
// exit code. While a model is being read, every error is bad input unless it is marked otherwise.
// After that, an unmarked error (`emitError`, `emitOpError`) is a bug in Tegula, for which the
// driver writes a reproducer.
//
//     return badInput(op.getLoc()) << "expected a rank of at most 64, got " << rank;
//
// Report at the location of the user's op, and say what was expected and what was found. Stream in
// names, types and numbers, never a whole op or constant.
#pragma once

#include <mlir/IR/Diagnostics.h>

#include <cstdint>
#include <optional>

namespace tegula {

/// The values are exit codes.
enum class Fault : uint8_t {
  BadInput = 2, ///< Unreadable, damaged, unsupported, or of the wrong type or shape.
  Resource = 3, ///< Memory, disk or a device.
  Bug = 4,
};

mlir::InFlightDiagnostic badInput(mlir::Location location);
mlir::InFlightDiagnostic resourceFailure(mlir::Location location);

/// The fault that `diagnostic` was marked with, if any.
std::optional<Fault> markedFault(mlir::Diagnostic &diagnostic);

} // namespace tegula
