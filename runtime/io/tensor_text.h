// Tensors as text, in IREE's syntax: "2x2xf32=[1 2][3 4]".
//
// Commas, spaces and brackets all separate values, so "1,2,3,4" and "[[1, 2], [3, 4]]" are the
// same. One value fills the tensor, and none gives zeros. A complex number is two values.
#pragma once

#include "runtime/base/memory.h"
#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

/// Reads the part before the "=".
Result<TensorType> parseTensorType(std::string_view text);

/// Reads the part after it.
Result<Memory> parseElements(const TensorType &type, std::string_view text);

/// What `formatTensor` shows for `elements`, the first of which has that row-major number.
std::string formatElements(const TensorType &type, uint64_t first, Bytes elements);

/// Elements beyond `mostElements` are shown as "...".
std::string formatTensor(const TensorView &tensor, uint64_t mostElements = UINT64_MAX);

} // namespace tegula::runtime
