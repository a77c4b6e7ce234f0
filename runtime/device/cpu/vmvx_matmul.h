// The matrix product of the vmvx bytecode, where most models spend most of their time.
//
// It is one register tile in portable C++. On x86-64 it is compiled three times, for SSE2, AVX2 and
// AVX-512, and the CPU decides which runs. Blocking for the caches is the kernel's own work.
#pragma once

#include <cstdint>

namespace tegula::runtime {

/// Strides count elements. `sums` and `right` are contiguous along their columns.
template <typename T>
struct MatrixProduct {
  T *sums;
  int64_t sumsRowStride;
  const T *left;
  int64_t leftRowStride;
  int64_t leftStepStride;
  const T *right;
  int64_t rightStepStride;
  int64_t rows;
  int64_t columns;
  int64_t steps;
};

/// Adds `left` times `right` to `sums`. `T` is float, double or an unsigned integer.
template <typename T>
void multiplyMatrices(const MatrixProduct<T> &product);

} // namespace tegula::runtime
