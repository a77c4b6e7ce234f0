#include "compiler/verify/reference/matrix_product.h"

#include <array>
#include <cstring>

namespace tegula::reference {
namespace {

using Row = double __attribute__((vector_size(kPanelColumns * sizeof(double))));

#if defined(__x86_64__)
__attribute__((target_clones("avx512f", "fma", "default")))
#endif
void addRows(const double *left, const double *panel, double *sums, int64_t depth) {
  std::array<Row, kRowsTogether> rows;
  std::memcpy(rows.data(), sums, sizeof(rows));
  for (int64_t step = 0; step < depth; ++step) {
    Row right;
    std::memcpy(&right, panel + step * kPanelColumns, sizeof(right));
#pragma GCC unroll 8
    for (int64_t row = 0; row < kRowsTogether; ++row)
      rows[row] += left[row * depth + step] * right;
  }
  std::memcpy(sums, rows.data(), sizeof(rows));
}

} // namespace

void addProducts(const double *left, const double *panel, double *sums, int64_t rowCount,
                 int64_t depth) {
  for (int64_t row = 0; row < rowCount; row += kRowsTogether)
    addRows(left + row * depth, panel, sums + row * kPanelColumns, depth);
}

} // namespace tegula::reference
