// From one kernel of the kernel form to vmvx bytecode.
//
// The two are close: each value gets a register, and each op becomes an instruction or a few.
// Structured control flow becomes jumps, with moves for the values that it carries. An op that only
// names some lanes anew, such as a bitcast or an extract, costs nothing.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <string>

namespace tegula::vmvx {

/// `kernel` has been through the preparation in image.cpp.
mlir::FailureOr<std::string> encodeKernel(mlir::func::FuncOp kernel);

} // namespace tegula::vmvx
