// Takes apart and puts together the integers that hold complex numbers (see `registerType`).
#pragma once

#include <mlir/IR/Builders.h>

namespace tegula {

/// Values are scalars or vectors. `part` is the type of a number's two floats.
mlir::Value realPart(mlir::ImplicitLocOpBuilder &builder, mlir::Value packed, mlir::Type part);
mlir::Value imaginaryPart(mlir::ImplicitLocOpBuilder &builder, mlir::Value packed, mlir::Type part);
mlir::Value packComplex(mlir::ImplicitLocOpBuilder &builder, mlir::Value real,
                        mlir::Value imaginary);

} // namespace tegula
