// Which scatters `sortUpdates` takes.
#pragma once

#include "compiler/ir/dialect/ops.h"

namespace tegula::parallel {

/// Whether too many updates may land on one element for a thread to apply them one by one.
bool hasManyInOrder(tg::ScatterOp scatter);

} // namespace tegula::parallel
