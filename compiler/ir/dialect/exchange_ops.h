// The ops of exchange_ops.td.
#pragma once

#include "compiler/ir/dialect/dialect.h"
#include "format/exchange.h"

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#define GET_OP_CLASSES
#include "compiler/ir/dialect/exchange_ops.h.inc"

namespace tegula {

/// For the `kind` of a valid op.
format::ExchangeKind exchangeKindNamed(llvm::StringRef name);

} // namespace tegula
