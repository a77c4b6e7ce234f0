// What the attention operators of ONNX and of ONNX Runtime share. Tensors are (batch, heads,
// positions, features).
#pragma once

#include "compiler/import/layers/attention.h"
#include "compiler/import/onnx/lowering/operations.h"

namespace tegula::onnx {

/// From (batch, positions, heads * features), and back.
Tensor splitHeads(GraphBuilder &builder, const Tensor &tensor, Size heads);
Tensor joinHeads(GraphBuilder &builder, const Tensor &tensor);
/// Leaves `current` alone if there is no past.
Tensor afterPast(GraphBuilder &builder, const Tensor &past, const Tensor &current);

/// Of the queries, keys and values in `heads`, with the node's `scale`.
layers::Attention readAttention(Node &node, llvm::ArrayRef<Tensor> heads);

/// Turns pairs of the first features. The cosines and sines are (batch, positions, pairs).
Tensor rotate(GraphBuilder &builder, const Tensor &tensor, const Tensor &cosines,
              const Tensor &sines, bool isInterleaved);

} // namespace tegula::onnx
