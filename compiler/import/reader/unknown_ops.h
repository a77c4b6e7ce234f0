// Finds the ops in a model's text that cannot be parsed, because nobody here knows their syntax.
//
// MLIR's parser would stop at the first, and a user who ports a model wants to know of them all.
// So they are found by where they stand, and each is replaced by an op in the generic syntax:
//
//     %1 = acme.blur %0, 3 : tensor<4xf32>   becomes   %1 = "unknown.op"() : () -> (tensor<4xf32>)
//
// The types are a guess from the habits of most dialects. It only serves to get the rest of the
// model read, so that its other unsupported ops can be listed too.
#pragma once

#include <llvm/ADT/MapVector.h>
#include <mlir/IR/Location.h>

#include <string>

namespace tegula {

constexpr llvm::StringLiteral kStandInName = "unknown.op";

struct UnknownOps {
  /// The first use of each name.
  llvm::MapVector<mlir::StringAttr, mlir::Location> uses;
  /// With its lines where they were. Empty if there are no such ops.
  std::string mendedText;
};

UnknownOps findUnknownOps(llvm::StringRef text, llvm::StringRef fileName,
                          mlir::MLIRContext &context);

} // namespace tegula
