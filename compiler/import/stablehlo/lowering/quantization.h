// Uniform quantization: a stored integer q stands for the real number (q - zero point) * scale.
//
// StableHLO defines nearly every op on such tensors in one way: dequantize the operands, compute in
// floats, and quantize the results. So no rule needs to know of quantized types, and fusion keeps
// the floats out of memory.
#pragma once

#include "compiler/import/stablehlo/lowering/rules.h"

namespace tegula::stablehlo {

bool isQuantized(mlir::Type element);
/// The float type that a quantized one stands for. Any other type is its own.
mlir::Type expressedType(mlir::Type element);

/// Applies a rule, treating quantized operands and results as the rule asks.
Tensors lowerThroughQuantization(const Rule &rule, const SourceOp &op);

/// For types with a single scale. Both leave alone what is not quantized.
Scalar dequantize(Scalar stored);
Scalar quantize(Scalar real, mlir::Type element);

} // namespace tegula::stablehlo
