// Chooses the cuts that a program leaves open.
//
// Forwards, an op takes the cuts that its operands have, so that nothing has to move. Backwards, it
// takes those that all its users want, so that no process computes or reads more than its shard. A
// cut is only ever added, so this ends. Any choice gives the right results; a poor one costs
// exchanges.
#pragma once

#include "compiler/import/stablehlo/sharding/links.h"

namespace tegula::stablehlo {

void propagateCuts(Links &links, int64_t processCount);

} // namespace tegula::stablehlo
