// The processes of a program for several, as the reference runs them: all in this one.
//
// Each has a thread, for the sake of its stack, but only one runs at a time. It goes on until it
// needs a piece that was not yet sent, and then the next has its turn. So every run is the same, a
// piece keeps the errors of its elements, and processes that wait for each other are found at once.
#pragma once

#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/verify/reference/scope.h"
#include "runtime/base/status.h"

namespace tegula::reference {

/// One process.
class Member {
public:
  virtual ~Member() = default;

  virtual uint32_t rank() const = 0;
  /// For the ops of exchange_ops.td.
  virtual runtime::Status execute(mlir::Operation *op, Scope &scope) = 0;
};

/// Does `work` for each process, and gives the first failure. All interpret the same ops.
runtime::Status runTogether(uint32_t processCount,
                            llvm::function_ref<runtime::Status(Member &)> work);

/// All that an exchange of the planned form sends, as one row.
Tensor rowSentBy(tg::StartExchangeOp start, const Scope &scope);

} // namespace tegula::reference
