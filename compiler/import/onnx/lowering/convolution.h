// The attributes that convolutions and pooling share. Tensors are (batch, channels, spatial
// axes...).
#pragma once

#include "compiler/import/builder/windows.h"
#include "compiler/import/onnx/lowering/node.h"

namespace tegula::onnx {

/// The windows that `strides`, `dilations` and `pads` give, for the spatial axes alone.
Windows readWindows(Node &node, llvm::ArrayRef<Size> sizes);

/// Checks the kernel's rank, and `kernel_shape`, which may repeat its sizes.
bool checkKernel(Node &node, const Tensor &input, const Tensor &kernel);
/// There is a window for each axis.
Tensor pool(GraphBuilder &builder, Reduction reduction, const Tensor &input,
            const Windows &windows);

} // namespace tegula::onnx
