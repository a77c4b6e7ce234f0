// Runs the scalar region of a tensor op on uniform and varying values.
//
// Index arithmetic stays symbolic, so that a `tensor.extract` at `i - 3` is still a contiguous
// load. A branch whose condition varies runs each side under a mask. Loops are copied as they are,
// and so need a width of one.
#pragma once

#include "compiler/kernel/element_generator.h"

#include <mlir/Dialect/SCF/IR/SCF.h>

namespace tegula {

/// On a gather from a buffer that has a byte for each value of a byte.
constexpr llvm::StringLiteral kByteTableAttr = "tg.byte_table";
constexpr int64_t kByteTableSize = 256;

/// A value, or for the index type perhaps only its symbolic form.
struct Element {
  mlir::Value value;
  Index index;
};

class RegionEvaluator {
public:
  /// `loops` are what `linalg.index` gives.
  explicit RegionEvaluator(ElementGenerator &generator, llvm::ArrayRef<Index> loops = {})
      : generator_(generator), builder_(generator.builder()), loops_(loops) {}

  /// Computes what `wanted` needs of `block`, and asks for the arguments that are among that.
  void run(mlir::Block &block, mlir::ValueRange wanted,
           llvm::function_ref<Element(mlir::BlockArgument)> argument);
  /// Runs all of `block`, and gives what its terminator takes.
  Values run(mlir::Block &block, mlir::ValueRange arguments);

  /// What became of a value of the block, or of one that it uses from outside.
  Element lookUp(mlir::Value value);
  Index indexOf(mlir::Value value);
  mlir::Value valueOf(mlir::Value value);
  Values valuesOf(mlir::ValueRange values);

private:
  void evaluate(mlir::Operation *op);
  Index evaluateIndex(mlir::Operation *op);
  mlir::Value compareUniformly(mlir::Operation *op);
  mlir::Value evaluateComplex(mlir::Operation *op);
  Values evaluateBranch(mlir::scf::IfOp branch);
  Values evaluateUnderMask(mlir::Block &block, mlir::Value condition);
  Values copyLoop(mlir::Operation *loop);
  Values evaluateElementwise(mlir::Operation *op);

  ElementGenerator &generator_;
  VectorBuilder &builder_;
  llvm::ArrayRef<Index> loops_;
  llvm::DenseMap<mlir::Value, Element> elements_;
};

} // namespace tegula
