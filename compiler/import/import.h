// The stage that brings a model, in any accepted format, to the graph form.
//
// Reading and importing are separate steps, so that what was read can be printed. Both report
// through the context's diagnostics, and a failure of either is the fault of the input.
#pragma once

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

#include <cstdint>
#include <string>

namespace tegula {

/// Reads the file at `path`, or standard input for "-", whose format is told by its content. The
/// text of any of Tegula's own forms is read too. Loads the dialects that it needs, and leaves
/// constants as constants.h describes them. The result is verified, or null.
mlir::OwningOpRef<mlir::ModuleOp> readModel(llvm::StringRef path, mlir::MLIRContext &context);

/// The shape that an argument of the entry functions is to have.
struct InputShape {
  std::string argument;             ///< A zero-based index, or a name.
  llvm::SmallVector<int64_t> sizes; ///< `ShapedType::kDynamic` leaves a size as it is.
};

struct ImportOptions {
  llvm::SmallVector<InputShape> inputShapes;
  /// Arguments to donate besides those that the program offers: zero-based indices, or names.
  std::vector<std::string> donated = {};
  /// The largest that dynamic arguments may be. `ShapedType::kDynamic` sets no limit.
  llvm::SmallVector<InputShape> largestShapes = {};
  /// For one of several models, which passes over the arguments that it lacks: those that no model
  /// has had so far.
  std::vector<std::string> *unmatchedArguments = nullptr;
};

/// On an argument that the program offers for reuse (`tf.aliasing_output`): the number of the
/// result that may take its memory, or a unit attribute where any result may (`jax.buffer_donor`).
constexpr llvm::StringLiteral kOfferedArgumentAttr = "tg.offered";

/// Turns what `readModel` returned into the graph form. An argument whose shape `inputShapes` fixes
/// gets its new type and a `tg.reshape` back to its old one, for the simplifier to propagate.
mlir::LogicalResult importModel(mlir::ModuleOp module, const ImportOptions &options = {});

/// The name of each op and version that a model may have: "stablehlo.add", "vhlo.add_v1",
/// "custom_call.TARGET", "onnx.Add", and "onnx.opset.N" for the newest operator set. Sorted.
std::vector<std::string> importedOpNames();

} // namespace tegula
