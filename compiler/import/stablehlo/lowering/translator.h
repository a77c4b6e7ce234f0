// Translating a function, op by op.
//
// The translator builds a new body beside the old one, which stays whole until the end because only
// its types say what is unsigned or quantized. A region is translated in one of two ways: on
// tensors, for control flow, or on scalars, for the combiners and comparators that StableHLO writes
// as functions of rank-0 tensors.
#pragma once

#include "compiler/import/stablehlo/lowering/rules.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/SymbolTable.h>

namespace tegula::stablehlo {

class Translator {
public:
  Translator(mlir::Location location, mlir::SymbolTable &symbols)
      : builder_(location), symbols_(symbols) {}

  mlir::LogicalResult translate(mlir::func::FuncOp function);

  /// Emits the region's ops at the insertion point, and returns what it returns.
  Tensors inlineRegion(mlir::Region &region, llvm::ArrayRef<Tensor> arguments);

  /// What a value of the program became.
  Tensor lookup(mlir::Value source);
  /// Checks a tensor against a declared type, and gives it any static size that it lacks.
  Tensor conform(const Tensor &tensor, mlir::Type declared, const llvm::Twine &what);
  /// The same, but the value has exactly the declared type's signless form.
  mlir::Value conformExactly(const Tensor &tensor, mlir::Type declared, const llvm::Twine &what);

  GraphBuilder &builder() { return builder_; }
  mlir::SymbolTable &symbols() { return symbols_; }

private:
  void translateOp(mlir::Operation *op);
  void applyRule(const Rule &rule, mlir::Operation *op);
  void copyUpstreamOp(mlir::Operation *op);
  void bindCopy(mlir::Value source, mlir::Value copy);

  GraphBuilder builder_;
  mlir::SymbolTable &symbols_;
  llvm::DenseMap<mlir::Value, Tensor> lowered_;
};

/// A type of the program as the graph form has it.
mlir::Type signlessType(mlir::Type type);
/// The same bits under a signless type.
mlir::TypedAttr signlessConstant(mlir::TypedAttr constant);
/// The element type of a tensor type, with `si32` and the like spelled `i32`.
mlir::Type elementOf(mlir::Type type);

/// Makes the op the subject of the builder's errors, and the location of what it builds.
void focusOn(GraphBuilder &builder, mlir::Operation *op);
/// Requires that a region be one block of that many arguments, which ends in a return.
bool requireBody(GraphBuilder &builder, mlir::Region &region, size_t arguments);
/// Requires the numbers of operands, results and regions that the rule states.
bool requireCounts(GraphBuilder &builder, const Rule &rule, mlir::Operation *op, size_t operands);
/// Requires a tensor type of elements that the graph form can hold.
bool requireSupported(GraphBuilder &builder, mlir::Type type);

} // namespace tegula::stablehlo
