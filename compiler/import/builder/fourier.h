// Discrete Fourier transforms, as a logarithmic number of short sums.
//
// Stockham's algorithm holds, for each m, the transform of length L of every (N/L)-th element from
// m on. A step joins R of them into one of length R * L, and needs no permutation at the end. A
// length with a large prime factor becomes a convolution, by Bluestein's identity, and that is done
// by transforms whose length is a power of two. All of it is computed in f64, so that
// the error of an f32 result does not grow with the number of steps.
#pragma once

#include "compiler/import/builder/tensor.h"

namespace tegula::building {

/// Bluestein's algorithm squares positions.
constexpr int64_t kLongestTransform = int64_t{1} << 31;

/// The spectrum of a real signal is its own mirror image, conjugated, so only half is stored.
Size storedHalf(Size length);

/// Transforms the last dimensions of a tensor of complex f64. `kind` is FFT, IFFT, RFFT or IRFFT,
/// and only the last gives real numbers. The lengths are constant and positive.
Tensor fourierTransform(GraphBuilder &builder, llvm::StringRef kind, Tensor tensor,
                        const Sizes &lengths);

} // namespace tegula::building
