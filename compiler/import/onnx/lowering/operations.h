// The steps that the rules of one family lend to those of others.
#pragma once

#include "compiler/import/onnx/lowering/node.h"

namespace tegula::onnx {

/// NumPy's matmul, of tensors whose rank is at least 1.
Tensor matmul(GraphBuilder &builder, const Tensor &left, const Tensor &right);
/// Conv's work and attributes, without the bias.
Tensor convolve(Node &node, const Tensor &input, const Tensor &kernel);

} // namespace tegula::onnx
