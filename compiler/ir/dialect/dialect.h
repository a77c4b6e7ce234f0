// The tg dialect and its type. Its ops are in ops.h and buffer_ops.h.
#pragma once

#include <mlir/IR/Dialect.h>
#include <mlir/IR/Types.h>

#include "compiler/ir/dialect/dialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "compiler/ir/dialect/types.h.inc"

namespace tegula {

/// Loads tg and every upstream dialect that one of the forms may hold.
void loadDialects(mlir::MLIRContext &context);

} // namespace tegula
