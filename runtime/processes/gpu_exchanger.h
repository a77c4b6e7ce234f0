// A variant's exchanges, where its tensors are in a GPU's memory.
#pragma once

#include "runtime/device/gpu_launcher.h"
#include "runtime/processes/communicator.h"

namespace tegula::runtime {

/// Over the GPUs' own link if all processes can use that, and otherwise through the hosts. All of
/// them call it. The launcher and `interruption` must outlive the exchanger.
Result<std::unique_ptr<Exchanger>> makeGpuExchanger(Communicator &communicator,
                                                    const format::VariantT &variant,
                                                    GpuLauncher &launcher,
                                                    Interruption &interruption);

} // namespace tegula::runtime
