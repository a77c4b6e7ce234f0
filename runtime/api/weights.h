// The weights of a module whose parameters are external, which are made when it is loaded.
//
// The files have each parameter in its plain layout. The kernels want it packed, and how is the
// compiler's business: it leaves *initializers* in the module, functions from parameters to
// weights, and the runtime just calls them. A parameter leaves memory as soon as it has been read,
// so the plain and the packed copy of a model are never resident together.
//
// Of a sharded parameter, a process reads only its shard. Its rank is a parameter too, which needs
// no file. A weight that the compiler has made for each process is copied out of the module.
#pragma once

#include "runtime/api/executable.h"

namespace tegula::runtime {

/// One buffer for each weight of the variant, where the executable has its tensors. The
/// initializers run on `device`. Every parameter is checked before any is read, and the files are
/// not needed afterwards.
Result<PackedMemory> makeWeights(const Executable &executable,
                                 std::span<const std::string> parameterPaths,
                                 const CpuOptions &cpuOptions, const DeviceOptions &device);

} // namespace tegula::runtime
