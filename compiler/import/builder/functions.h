// Functions of elements that take more than one op, or a different one for each kind.
#pragma once

#include "compiler/import/builder/graph_builder.h"

namespace tegula::building {

/// An op of the math dialect, or any other whose result has the type of its operands.
template <typename Op, typename... Others>
Scalar compute(Scalar first, Others... others) {
  return first.with(Op::create(*first.builder, first.value, others.value...));
}

Scalar absolute(Scalar number);
/// Zeros and NaNs are their own sign.
Scalar sign(Scalar number);
/// 1 / (1 + exp(-number))
Scalar logistic(Scalar number);
/// For integers too, where a fraction becomes zero.
Scalar power(Scalar base, Scalar exponent);

} // namespace tegula::building
