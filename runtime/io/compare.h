// Compares a result with what it should be.
//
// An element passes if |got - expected| <= absolute + relative * |expected|. A NaN passes only for
// a NaN, and an infinity only for the same infinity. Each part of a complex number is judged alone.
#pragma once

#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

/// What is not given is zero for integers. For floats, `absolute` is 1e-4, and `relative` is 1e-5
/// or the spacing of the type at 1, whichever is larger.
struct Tolerance {
  std::optional<double> absolute;
  std::optional<double> relative;
};

/// Fails with `StatusCode::ComparisonFailed`, naming the first element that differs and how many
/// do.
Status compareTensors(const TensorView &got, const TensorView &expected,
                      const Tolerance &tolerance);

} // namespace tegula::runtime
