// Matrices whose neighbours along the depth share a word of 32 bits.
//
// Narrow weights are stored so, in bundles (weights/encoding.h). A thread should decode all that it
// needs of a word at once, with one load and one scale. And for the integer instructions four bytes
// are one factor, so a product of bytes is one of words, a quarter as deep.
#pragma once

#include "compiler/kernel/gpu/tile_product.h"

namespace tegula::gpu {

constexpr int64_t kBytesInWord = 4;

struct ByteFactors {
  bool isLeftUnsigned = false;
  bool isRightUnsigned = false;
};

/// Nothing unless the product sums, in an i32, those of two tensors of bytes.
std::optional<ByteFactors> byteFactorsOf(const Product &product);

/// Four factors of such a product, as the bytes of a word.
mlir::Value joinBytes(VectorBuilder &builder, mlir::ValueRange factors);

/// The factors of such a product, with four steps as one. A last word is filled up with zeros.
Factors inWords(Workgroup &workgroup, const Factors &bytes);

/// `lines` by `steps` of a matrix, in runs of `length` steps.
struct DecodedSlice {
  Index firstLine;
  Index firstStep;
  int64_t lines;
  int64_t steps;
  int64_t length;
};

/// Neighbouring threads take neighbouring lines, as the words lie. `visit` gets each run and its
/// place in the slice, once all are loaded. Steps past `depth` are zeros.
void forEachDecodedRun(Workgroup &workgroup, const Matrix &matrix, Index depth, DecodedSlice slice,
                       llvm::function_ref<void(Index line, Index step, mlir::ValueRange)> visit);

} // namespace tegula::gpu
