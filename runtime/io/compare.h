// Compares a result with what it should be.
//
// An element passes if |got - expected| <= absolute + relative * |expected|. A NaN passes only for
// a NaN, and an infinity only for the same infinity. Each part of a complex number is judged alone.
#pragma once

#include "runtime/base/tensor_type.h"

#include <array>

namespace tegula::runtime {

/// What is not given is zero for integers. For floats, `absolute` is 1e-4, and `relative` is 1e-5
/// or the spacing of the type at 1, whichever is larger.
struct Tolerance {
  std::optional<double> absolute;
  std::optional<double> relative;
};

/// Where two tensors differ. It is plain bytes, so one process can send it to another.
struct Difference {
  uint64_t count = 0;
  /// The row-major number of the first element that differs, and its two values.
  uint64_t first = 0;
  std::array<std::byte, 16> got = {};
  std::array<std::byte, 16> expected = {};

  /// As `compareTensors` gives it.
  [[nodiscard]] Status status(ElementType element, Shape shape) const;
};

/// The two have the same type.
Difference differenceOf(const TensorView &got, const TensorView &expected,
                        const Tolerance &tolerance);

/// Fails with `StatusCode::ComparisonFailed`, naming the first element that differs and how many
/// do.
Status compareTensors(const TensorView &got, const TensorView &expected,
                      const Tolerance &tolerance);

} // namespace tegula::runtime
