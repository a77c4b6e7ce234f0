// Collectives, built from exchanges of bytes and ordinary loop nests.
//
// A *stack* is a tensor with a piece for each process of a group along its first dimension. Every
// collective is some views that make a stack, an exchange, and views or a fold that undo one.
#pragma once

#include "compiler/import/builder/tensor.h"
#include "format/exchange.h"

namespace tegula::building {

/// Lists of ranks, all of one length.
struct Groups {
  llvm::SmallVector<int32_t> ranks;
  int64_t size = 1;
};

/// In a function for one process, 0.
Tensor rankOfProcess(GraphBuilder &builder, int64_t processCount);

/// The groups must be right for the kind. Groups of one exchange nothing.
Tensor exchange(GraphBuilder &builder, format::ExchangeKind kind, const Tensor &sent,
                const Groups &groups);

/// Cuts an axis into `count` parts, after a check that this can be done, and the reverse.
Tensor stackParts(GraphBuilder &builder, const Tensor &tensor, int64_t axis, int64_t count);
Tensor joinParts(GraphBuilder &builder, const Tensor &stack, int64_t axis);

/// Gives all of a group the `fold` of the stack of their tensors, which must work on each position
/// alone.
Tensor allReduce(GraphBuilder &builder, const Tensor &tensor, const Groups &groups,
                 llvm::function_ref<Tensor(const Tensor &)> fold);

} // namespace tegula::building
