#include "runtime/device/cpu/vmvx_matmul.h"

#include "runtime/base/cpu_features.h"

#include <cstring>

namespace tegula::runtime {
namespace {

constexpr int kTileRows = 6;

/// Inlined, so that it is compiled for the instruction set of its caller.
template <int rows, int vectors, int lanes, typename T>
[[gnu::always_inline]] inline void multiplyTile(const MatrixProduct<T> &product, int64_t firstRow,
                                                int64_t firstColumn) {
  using Vector [[gnu::vector_size(lanes * sizeof(T))]] = T;
  T *sums = product.sums + firstRow * product.sumsRowStride + firstColumn;
  const T *left = product.left + firstRow * product.leftRowStride;
  const T *right = product.right + firstColumn;

  // Number n is vector n % vectors of row n / vectors.
  Vector tile[rows * vectors] = {};

#pragma clang loop unroll(disable)
  for (int64_t step = 0; step < product.steps; ++step) {
#pragma clang loop unroll(full)
    for (int n = 0; n < rows * vectors; ++n) {
      Vector columns;
      std::memcpy(&columns, right + n % vectors * lanes, sizeof(Vector));
      tile[n] += left[n / vectors * product.leftRowStride] * columns;
    }
    left += product.leftStepStride;
    right += product.rightStepStride;
  }

  // Steps that are summed by themselves are not each rounded at the size of the earlier sums.
#pragma clang loop unroll(full)
  for (int n = 0; n < rows * vectors; ++n) {
    T *place = sums + n / vectors * product.sumsRowStride + n % vectors * lanes;
    Vector earlier;
    std::memcpy(&earlier, place, sizeof(Vector));
    tile[n] += earlier;
    std::memcpy(place, &tile[n], sizeof(Vector));
  }
}

/// The columns from `column` on. Those that fill no tile of this width get narrower ones.
template <int vectors, int lanes, typename T>
[[gnu::always_inline]] inline void multiplyColumns(const MatrixProduct<T> &product,
                                                   int64_t column = 0) {
  constexpr int64_t kWidth = int64_t{vectors} * lanes;
  for (; column + kWidth <= product.columns; column += kWidth) {
    int64_t row = 0;
    for (; row + kTileRows <= product.rows; row += kTileRows)
      multiplyTile<kTileRows, vectors, lanes>(product, row, column);
    for (; row < product.rows; ++row)
      multiplyTile<1, vectors, lanes>(product, row, column);
  }

  if constexpr (vectors > 1)
    multiplyColumns<1, lanes>(product, column);
  else if constexpr (lanes > 1)
    multiplyColumns<1, (lanes > 4 ? 4 : 1)>(product, column);
}

#if defined(__x86_64__)

/// Of 16 bytes each, in a row of the tile that any CPU of the architecture has registers for.
constexpr int kBaselineVectors = 2;

template <typename T>
[[gnu::target("avx512f")]] void multiplyWithAvx512(const MatrixProduct<T> &product) {
  multiplyColumns<4, 64 / sizeof(T)>(product);
}

template <typename T>
[[gnu::target("avx2,fma")]] void multiplyWithAvx2(const MatrixProduct<T> &product) {
  multiplyColumns<2, 32 / sizeof(T)>(product);
}

#else

constexpr int kBaselineVectors = 4;

#endif

} // namespace

template <typename T>
void multiplyMatrices(const MatrixProduct<T> &product) {
#if defined(__x86_64__)
  // Sums of other types are too rare to be worth the bytes.
  if constexpr (sizeof(T) == sizeof(float)) {
    static const bool kHasAvx512 = hasCpuFeature("avx512f");
    static const bool kHasAvx2 = hasCpuFeature("avx2") && hasCpuFeature("fma");
    if (kHasAvx512)
      return multiplyWithAvx512(product);
    if (kHasAvx2)
      return multiplyWithAvx2(product);
  }
#endif
  multiplyColumns<kBaselineVectors, 16 / sizeof(T)>(product);
}

template void multiplyMatrices(const MatrixProduct<uint8_t> &);
template void multiplyMatrices(const MatrixProduct<uint16_t> &);
template void multiplyMatrices(const MatrixProduct<uint32_t> &);
template void multiplyMatrices(const MatrixProduct<uint64_t> &);
template void multiplyMatrices(const MatrixProduct<float> &);
template void multiplyMatrices(const MatrixProduct<double> &);

} // namespace tegula::runtime
