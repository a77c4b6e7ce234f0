// The ops of kernel_ops.td.
#pragma once

#include "compiler/ir/dialect/dialect.h"

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/InferTypeOpInterface.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#define GET_OP_CLASSES
#include "compiler/ir/dialect/kernel_ops.h.inc"
