#include "compiler/verify/reference/matrix_product.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace tegula::reference {
namespace {

using Row = double __attribute__((vector_size(kPanelColumns * sizeof(double))));

/// So many steps of a few rows stay in the first cache, and of all panels in the second.
constexpr int64_t kStepsTogether = 256;

#if defined(__x86_64__)
__attribute__((target_clones("avx512f", "fma", "default")))
#endif
void addRows(const double *left, int64_t leftStride, const double *panel, double *sums,
             int64_t sumStride, int64_t steps) {
  std::array<Row, kRowsTogether> rows;
  for (int64_t row = 0; row < kRowsTogether; ++row)
    std::memcpy(&rows[row], sums + row * sumStride, sizeof(Row));
  for (int64_t step = 0; step < steps; ++step) {
    Row right;
    std::memcpy(&right, panel + step * kPanelColumns, sizeof(right));
#pragma GCC unroll 8
    for (int64_t row = 0; row < kRowsTogether; ++row)
      rows[row] += left[row * leftStride + step] * right;
  }
  for (int64_t row = 0; row < kRowsTogether; ++row)
    std::memcpy(sums + row * sumStride, &rows[row], sizeof(Row));
}

} // namespace

void addProducts(const double *left, const double *right, double *sums, int64_t rowCount,
                 int64_t columnCount, int64_t depth) {
  for (int64_t step = 0; step < depth; step += kStepsTogether)
    for (int64_t row = 0; row < rowCount; row += kRowsTogether)
      for (int64_t column = 0; column < columnCount; column += kPanelColumns)
        addRows(left + row * depth + step, depth, right + column * depth + step * kPanelColumns,
                sums + row * columnCount + column, columnCount,
                std::min(kStepsTogether, depth - step));
}

} // namespace tegula::reference
