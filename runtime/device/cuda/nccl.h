// The link between NVIDIA's GPUs: NCCL, found in libnccl.so.2 at run time.
//
// Only its sends and receives are used, so that any groups need just one communicator. That is a
// non-blocking one, the only kind that may be aborted while it waits for a peer to connect. Its
// kernels go to a stream of their own, which events tie to that of our kernels. They are in none of
// our graphs: a recording ends where an exchange starts or finishes.
#pragma once

#include "runtime/device/cuda/context.h"
#include "runtime/device/gpu_link.h"

namespace tegula::runtime::cuda {

/// Null without NCCL 2.14 or later. The context must outlive the link.
std::unique_ptr<GpuLink> makeNcclLink(const Context &context);

} // namespace tegula::runtime::cuda
