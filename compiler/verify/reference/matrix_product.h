// The reference's one fast loop: a product of matrices of doubles.
#pragma once

#include <cstdint>

namespace tegula::reference {

constexpr int64_t kRowsTogether = 6;
constexpr int64_t kPanelColumns = 8;

/// sums[row][column] += left[row][step] * panel[step][column], over `depth` steps. All three are
/// row-major, and `rowCount` is a multiple of `kRowsTogether`.
void addProducts(const double *left, const double *panel, double *sums, int64_t rowCount,
                 int64_t depth);

} // namespace tegula::reference
