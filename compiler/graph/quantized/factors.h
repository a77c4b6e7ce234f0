// Finds the integers behind the factors of a product.
//
// Front ends write a quantized tensor as `(code - zero point) * scale`, spread over several ops,
// with views and padding after them. This follows a factor back to its codes, and repeats the views
// on those. The ops that it adds are dead unless the caller uses them.
#pragma once

#include "compiler/graph/quantized/shared.h"

namespace tegula::quantized {

struct Quantized {
  /// Bytes.
  mlir::Value codes;
  bool isUnsigned = false;
  /// Both are shared, and may be null. A zero point is a byte like the codes.
  mlir::Value zero = nullptr;
  mlir::Value scale = nullptr;
};

/// One factor of a sum of products: a matmul, or any kind of convolution.
struct Factor {
  mlir::OpOperand *operand = nullptr;
  /// In the body, as it is multiplied.
  mlir::Value element;
};

/// Nothing unless `generic` is such a sum, in f32 or i32, of two tensors.
std::optional<std::array<Factor, 2>> factorsOf(mlir::linalg::GenericOp generic);

/// Gives a sum of products in f32 another tensor of floats, of any type, for a factor's `operand`.
void replaceFactor(mlir::OpOperand &operand, mlir::Value tensor);

/// What it gives has the shape of the factor's operand.
std::optional<Quantized> findQuantized(Builder &builder, const Factor &factor);
/// For a tensor of floats.
std::optional<Quantized> findQuantized(Builder &builder, mlir::Value tensor);

/// A `tensor` of floats as a shared one of a wider `element`: without what only repeats it.
mlir::Value findShared(Builder &builder, mlir::Value tensor, mlir::Type element);

/// Whether the scale and the zero point stay the same throughout each sum.
bool isSteady(const Quantized &quantized, const Factor &factor);

/// A byte as a number of another type.
Term widenByte(Term byte, bool isUnsigned, mlir::Type element);

/// The tensor of f32 that `quantized` stands for.
mlir::Value dequantize(Builder &builder, const Quantized &quantized);

} // namespace tegula::quantized
