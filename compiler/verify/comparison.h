// Compares tensors within the errors that their elements carry.
#pragma once

#include "compiler/verify/reference/tensor.h"
#include "runtime/base/tensor_type.h"

#include <string>

namespace tegula::verify {

using reference::Tensor;
using reference::Tensors;

/// Those of each process.
using ByRank = std::vector<Tensors>;

/// How many elements were compared, and how many of them would have passed though plainly wrong.
struct Coverage {
  int64_t count = 0;
  int64_t undecided = 0;
};

/// Nothing if the two agree. Otherwise, the first element that differs and how many do.
std::optional<std::string> findDifference(const Tensor &got, const Tensor &expected,
                                          Coverage &coverage);

/// The same for each pair, with the number of the result in front.
std::optional<std::string> findDifference(const Tensors &got, const Tensors &expected,
                                          Coverage &coverage);

/// The share of the elements whose errors would hide a small fault, though perhaps not a large one.
double vagueShareOf(const Tensors &tensors);

/// Such as "[1, 2]".
std::string describePosition(const Tensor &tensor, int64_t offset);

/// Such as "2x3xf32".
std::string describeType(const Tensor &tensor);

/// For a tensor of a type that arguments can have.
runtime::TensorView viewOf(const Tensor &tensor);

} // namespace tegula::verify
