// The ops of warpgroup_ops.td.
#pragma once

#include "compiler/ir/dialect/dialect.h"

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/InferTypeOpInterface.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#define GET_OP_CLASSES
#include "compiler/ir/dialect/warpgroup_ops.h.inc"

namespace tegula {

/// On a `tg.shared_memory`: it must start at a multiple of 1024 bytes, where the swizzle does.
constexpr llvm::StringLiteral kSwizzledAttr = "tg.swizzled";
/// On an `scf.for`: it must stay a loop, since it would take too many registers written out.
constexpr llvm::StringLiteral kRolledAttr = "tg.rolled";

bool isWarpgroupOp(mlir::Operation *op);

} // namespace tegula
