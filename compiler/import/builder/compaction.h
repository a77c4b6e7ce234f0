// Keeping the elements that a mask picks. The data decides how many, so the host reads that back.
#pragma once

#include "compiler/import/builder/tensor.h"

namespace tegula::building {

/// How many of the booleans are true up to each one, itself included. Integers are added up.
Tensor runningCount(GraphBuilder &builder, const Tensor &truths, int64_t axis);
/// The largest number of booleans that are true in any row.
Size mostTrue(GraphBuilder &builder, const Tensor &truths);
/// A vector of `length` with each value at its position, unless that is negative.
Tensor place(GraphBuilder &builder, const Tensor &values, const Tensor &positions, Size length);
/// The row-major numbers of the booleans that are true, in order.
Tensor numbersOfTrue(GraphBuilder &builder, const Tensor &truths);

} // namespace tegula::building
