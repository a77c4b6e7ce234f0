// The values of constant ops.
#pragma once

#include "compiler/import/builder/tensor.h"

#include <mlir/IR/BuiltinAttributeInterfaces.h>

#include <optional>

namespace tegula::building {

/// The one element of a tensor that has one. That of a constant is a constant.
Scalar onlyElement(GraphBuilder &builder, const Tensor &tensor);

/// An element of a small constant tensor of integers, by its row-major number.
std::optional<int64_t> constantInteger(const Tensor &tensor, int64_t number);

/// The element of a constant that has one, as a scalar of the type `element`.
Scalar scalarConstant(GraphBuilder &builder, mlir::DenseElementsAttr constant, mlir::Type element);

} // namespace tegula::building
