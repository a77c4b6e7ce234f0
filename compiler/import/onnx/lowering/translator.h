// Translating a model, node by node.
//
// The translator builds a new body beside the old one. A subgraph is translated where its rule
// calls it, with the types of that call, and may be translated more than once.
#pragma once

#include "compiler/import/onnx/lowering/node.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::onnx {

class Translator {
public:
  explicit Translator(mlir::Location location) : builder_(location) {}

  /// `dimensionNames` is the module's `kDimensionNamesAttr`.
  mlir::LogicalResult translate(mlir::func::FuncOp function, mlir::ArrayAttr dimensionNames);

  /// Emits a graph's nodes at the insertion point, and returns its outputs.
  Tensors inlineGraph(mlir::Region &graph, llvm::ArrayRef<Tensor> arguments);

  GraphBuilder &builder() { return builder_; }

private:
  Tensors addArguments(mlir::func::FuncOp function, mlir::Block &block);
  void unifyNamedSizes(mlir::func::FuncOp function, llvm::ArrayRef<Tensor> arguments,
                       mlir::ArrayAttr dimensionNames);
  void translateOp(mlir::Operation *op);
  Tensors lookup(mlir::ValueRange sources);

  GraphBuilder builder_;
  llvm::DenseMap<mlir::Value, Tensor> lowered_;
  int64_t nodeCount_ = 0;
};

} // namespace tegula::onnx
