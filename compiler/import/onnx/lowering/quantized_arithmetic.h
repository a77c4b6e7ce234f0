// What quantized operators are made of. A stored integer q stands for (q - zero point) * scale.
//
// Every such operator is written as that arithmetic around an ordinary one. The graph stage then
// sees that the weights are made of narrower constants, and keeps them narrow, and a product of
// integers that came from bytes gets the machine's integer dot products.
//
// Scales and zero points are broadcast as in NumPy, and a zero point may be absent.
#pragma once

#include "compiler/import/onnx/lowering/node.h"

namespace tegula::onnx {

/// uint8.
mlir::Type byteType(GraphBuilder &builder);

/// The stored numbers less their zero point, as `element`.
Tensor centered(GraphBuilder &builder, const Tensor &stored, const Tensor &zero,
                mlir::Type element);
/// To f32.
Tensor dequantize(GraphBuilder &builder, const Tensor &stored, const Tensor &scale,
                  const Tensor &zero);
/// The same with two inputs of the node, which have one element each.
Tensor dequantizeWhole(Node &node, const Tensor &stored, size_t scale, size_t zero);

/// For reals that are already divided by their scale.
Tensor store(GraphBuilder &builder, const Tensor &steps, const Tensor &zero, mlir::Type element,
             bool saturates = true);
Tensor quantize(GraphBuilder &builder, const Tensor &real, const Tensor &scale, const Tensor &zero,
                mlir::Type element, bool saturates = true);
/// To bytes whose range covers the input's, and zero. Gives them, the scale and the zero point.
Tensors quantizeDynamically(GraphBuilder &builder, const Tensor &input);

/// Repeats each element `block` times along an axis, up to `length`.
Tensor repeatBlocks(GraphBuilder &builder, const Tensor &tensor, int64_t axis, int64_t block,
                    Size length);
/// Rows of whole bytes, in any shape, to `rows` of `length` codes.
Tensor unpackRows(GraphBuilder &builder, const Tensor &bytes, Size rows, Size length, int64_t bits);
/// From such rows to f32 of the `shape` (row, block, element). Each block has a scale, and a zero
/// point that is not packed. That is the middle code if absent.
Tensor dequantizeBlocks(GraphBuilder &builder, const Tensor &bytes, const Tensor &scales,
                        const Tensor &zeros, const Shape &shape, int64_t bits);
/// A parameter of a left matrix that is a vector has an element for each row.
Tensor perRow(GraphBuilder &builder, const Tensor &parameter);
/// A parameter of a right matrix, checked to have one element or one for each column. It comes as a
/// scalar or a vector.
Tensor perColumn(Node &node, size_t input, Size columns);

/// NumPy's matmul of the centered integers, in i32.
Tensor integerProduct(GraphBuilder &builder, const Tensor &left, const Tensor &leftZero,
                      const Tensor &right, const Tensor &rightZero);
/// Integer sums times the product of both scales.
Tensor rescale(GraphBuilder &builder, const Tensor &sums, const Tensor &left, const Tensor &right);
/// Integer sums to the type of `zero`. The scales are those of both factors, then that of the
/// result.
Tensor requantize(GraphBuilder &builder, const Tensor &sums, llvm::ArrayRef<Tensor> scales,
                  const Tensor &zero);

} // namespace tegula::onnx
