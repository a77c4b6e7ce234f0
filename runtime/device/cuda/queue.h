// Runs commands on CUDA: one by one when their sequence is new, and from then on as a graph.
//
// The graph is built node by node. Capturing a stream would be shorter, but any thread that waits
// for the context ends a capture. It is a chain, which is right wherever the buffers lie, so a
// later run only changes the nodes whose arguments or tiles differ.
#pragma once

#include "runtime/device/cuda/kernels.h"

namespace tegula::runtime::cuda {

/// Both must outlive the queue.
Result<std::unique_ptr<GpuQueue>> makeQueue(const Context &context, const Kernels &kernels);

} // namespace tegula::runtime::cuda
