// From the bytes that model files hold to the constants of constants.h.
#pragma once

#include <mlir/IR/AsmState.h>
#include <mlir/IR/BuiltinAttributeInterfaces.h>
#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// On the module of a reproducer, whose constants may have been left out. Those are made up.
constexpr llvm::StringLiteral kReproducerAttr = "tg.reproducer";

/// The constant of `type` for raw data as MLIR writes it: all elements, or one for a splat.
/// Booleans may take a bit or a byte each. Null, after an error, where the size fits none of those.
mlir::ElementsAttr decodeWeights(mlir::Type type, mlir::AsmResourceBlob bytes,
                                 llvm::function_ref<mlir::InFlightDiagnostic()> emitError);

/// Gives the bytes for a resource, from what the parser read for it.
using ResourceLoader = llvm::function_ref<mlir::AsmResourceBlob(mlir::AsmResourceBlob)>;

/// Checks every resource of a module that was just read and names it by its content, and makes
/// blobs of the large dense constants. Refuses constants whose values were elided.
mlir::LogicalResult adoptWeights(mlir::ModuleOp module, ResourceLoader load);

mlir::AsmResourceBlob copyToBlob(llvm::ArrayRef<char> bytes);

} // namespace tegula
