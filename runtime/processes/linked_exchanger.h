// Exchanges that go straight from GPU to GPU, while the hosts run ahead.
//
// A link checks nothing: it would take a piece of another size, or of another exchange, and hang
// or give wrong bytes. So the hosts at the two ends of each piece first send each other *tickets*,
// which have its size. That finds all that an exchange of the host's memory finds, and waits only
// for the peers' hosts, not for any GPU.
//
// The driver's waits cannot be ended, so a host enters none that depends on a peer. It first polls
// the link, and listens for the others' failures meanwhile. After any failure all give up their
// connections, in which unmatched pieces may be left, and the next call makes new ones.
#pragma once

#include "runtime/device/gpu_launcher.h"
#include "runtime/processes/communicator.h"

namespace tegula::runtime {

/// With the value "host", no link is used.
constexpr const char *kRouteVariable = "TEGULA_GPU_EXCHANGES";

/// As `makeGpuExchanger`, where all processes have a link.
Result<std::unique_ptr<Exchanger>> makeLinkedExchanger(std::unique_ptr<GpuLink> link,
                                                       Communicator &communicator,
                                                       const format::VariantT &variant,
                                                       GpuLauncher &launcher,
                                                       Interruption &interruption);

} // namespace tegula::runtime
