// Registers an op with MLIR from data, where upstream would generate a class for it.
//
// Such an op keeps its attributes in its dictionary, like one that MLIR does not know, and prints
// in the generic syntax. Unlike an unknown op it can be read from custom syntax and from bytecode.
#pragma once

#include <mlir/Bytecode/BytecodeImplementation.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/OpImplementation.h>

namespace tegula {

struct OpHooks {
  mlir::ParseResult (*parse)(mlir::OpAsmParser &, mlir::OperationState &);
  /// Adds the attributes that bytecode stores as the op's properties.
  mlir::LogicalResult (*readProperties)(mlir::DialectBytecodeReader &, mlir::OperationState &);
  mlir::LogicalResult (*verify)(mlir::Operation *);
};

/// An op whose name ends in "return" or "yield" is a terminator.
void registerOp(mlir::Dialect &dialect, llvm::StringRef name, const OpHooks &hooks);

/// Moves what the generic syntax gave such an op as `<{properties}>` to its other attributes.
void mergeProperties(mlir::Operation *op);

} // namespace tegula
