// Narrows the 64-bit types of a model, for users who ask for it.
//
// This works on the model as it was read. The graph form would be too late: lowerings compute with
// 64 bits of their own, as random numbers and indices do, and those must stay.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

struct Demotions {
  /// f64 becomes f32, also in complex numbers.
  bool floats = false;
  /// i64 and ui64 become i32 and ui32. A constant that no 32 bits hold becomes the nearest value.
  bool integers = false;
};

/// Refuses an op whose meaning depends on the bits of a type that changes.
mlir::LogicalResult demoteTypes(mlir::ModuleOp module, Demotions demotions);

} // namespace tegula
