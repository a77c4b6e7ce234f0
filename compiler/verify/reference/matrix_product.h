// The reference's one fast loop: a product of matrices of doubles.
#pragma once

#include <cstdint>

namespace tegula::reference {

constexpr int64_t kRowsTogether = 6;
constexpr int64_t kPanelColumns = 8;

/// sums[row][column] += left[row][step] * right[step][column], over `depth` steps. `right` is a
/// row-major panel for each `kPanelColumns`, and the others are row-major. The counts are multiples
/// of the constants above.
void addProducts(const double *left, const double *right, double *sums, int64_t rowCount,
                 int64_t columnCount, int64_t depth);

} // namespace tegula::reference
