// A variant's exchanges, as messages between the hosts' memories.
#pragma once

#include "format/module_generated.h"
#include "runtime/processes/mpi_process.h"
#include "runtime/vm/exchanger.h"

namespace tegula::runtime {

/// It has the channel to itself. `interruption` must outlive it.
std::unique_ptr<Exchanger> makeExchangerOn(MpiProcess &process, std::shared_ptr<Channel> channel,
                                           const format::VariantT &variant,
                                           Interruption &interruption);

} // namespace tegula::runtime
