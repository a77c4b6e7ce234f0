// The steps that the rules of one family lend to those of others.
#pragma once

#include "compiler/import/builder/windows.h"
#include "compiler/import/layers/attention.h"
#include "compiler/import/onnx/lowering/node.h"

namespace tegula::onnx {

/// NumPy's matmul, of tensors whose rank is at least 1.
Tensor matmul(GraphBuilder &builder, const Tensor &left, const Tensor &right);
/// Conv's work and attributes, without the bias.
Tensor convolve(Node &node, const Tensor &input, const Tensor &kernel);

// Convolutions and pooling take (batch, channels, spatial axes...).

/// The windows that `strides`, `dilations` and `pads` give, for the spatial axes alone.
Windows readWindows(Node &node, llvm::ArrayRef<Size> sizes);

/// Checks the kernel's rank, and `kernel_shape`, which may repeat its sizes.
bool checkKernel(Node &node, const Tensor &input, const Tensor &kernel);
/// There is a window for each axis.
Tensor pool(GraphBuilder &builder, Reduction reduction, const Tensor &input,
            const Windows &windows);

// Attention takes (batch, heads, positions, features).

/// From (batch, positions, heads * features), and back.
Tensor splitHeads(GraphBuilder &builder, const Tensor &tensor, Size heads);
Tensor joinHeads(GraphBuilder &builder, const Tensor &tensor);
/// Leaves `current` alone if there is no past.
Tensor afterPast(GraphBuilder &builder, const Tensor &past, const Tensor &current);

/// Of the queries, keys and values in `heads`, with the node's `scale`.
layers::Attention readAttention(Node &node, llvm::ArrayRef<Tensor> heads);

/// The result, in the type of the queries and with its heads joined.
Tensor attendAndJoin(GraphBuilder &builder, const layers::Attention &attention);

/// (batch, positions): each member's first position, and those after it.
Tensor positionsFrom(GraphBuilder &builder, const Tensor &first, Size count);
/// Turns pairs of the first features. The cosines and sines are (batch, positions, pairs).
Tensor rotate(GraphBuilder &builder, const Tensor &tensor, const Tensor &cosines,
              const Tensor &sines, bool isInterleaved);

} // namespace tegula::onnx
