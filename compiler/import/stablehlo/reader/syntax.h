// The custom syntax of StableHLO, chlo and sdy. MLIR's parser calls in here for each op, attribute
// and type of those dialects, and reads everything around them itself.
#pragma once

#include <mlir/IR/DialectImplementation.h>
#include <mlir/IR/OpImplementation.h>

namespace tegula::stablehlo {

/// Parses what follows the name of the op in `state`. An op that the table lacks is given the most
/// usual syntax, so that it can be listed with the other unsupported ones.
mlir::ParseResult parseOp(mlir::OpAsmParser &parser, mlir::OperationState &state);
mlir::ParseResult parseShardingOp(mlir::OpAsmParser &parser, mlir::OperationState &state);

/// Each of these returns null after an error.
mlir::Attribute parseDialectAttribute(mlir::DialectAsmParser &parser);
mlir::Type parseDialectType(mlir::DialectAsmParser &parser);

/// `<field = value, ...>`
mlir::Attribute parseStructure(mlir::AsmParser &parser, llvm::StringRef mnemonic);

/// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`
mlir::Attribute parseConvolutionLayouts(mlir::AsmParser &parser);

/// `[1, 2]`, appended to `values`.
mlir::ParseResult parseIntegers(mlir::AsmParser &parser, llvm::SmallVectorImpl<int64_t> &values);

/// `[1, 2]`, or any other attribute, since lists used to be written `dense<[1, 2]> :
/// tensor<2xi64>`.
mlir::Attribute parseList(mlir::AsmParser &parser);

} // namespace tegula::stablehlo
