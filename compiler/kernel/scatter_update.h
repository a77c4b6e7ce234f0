// One update of a scatter, or a vector of them. Schedules decide in what order these come.
#pragma once

#include "compiler/ir/dialect/ops.h"
#include "compiler/kernel/element_generator.h"

namespace tegula {

/// Finds where the update at that position goes, and combines it with the target unless dropped.
void applyUpdate(ElementGenerator &generator, tg::ScatterOp scatter, llvm::ArrayRef<Index> update);

} // namespace tegula
