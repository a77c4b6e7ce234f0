// What the rewrites of upstream's ops are written with, and the table that lists them.
#pragma once

#include "compiler/ir/dialect/formula.h"

#include <llvm/ADT/StringMap.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

#include <functional>

namespace tegula::linalg_input {

using formula::Term;
using Terms = llvm::SmallVector<Term, 4>;

/// Builds in front of the op that is being rewritten.
class Rewriter : public formula::Builder {
public:
  explicit Rewriter(mlir::Operation *op) : Builder(op->getLoc(), mlir::OpBuilder(op)), op_(op) {}

  Term term(mlir::Value value) { return {*this, value}; }
  Term index(int64_t constant);
  Term truth(bool constant);
  Term zero(mlir::Type element);
  /// An attribute, or an integer of any type, as an index.
  Term index(mlir::OpFoldResult value);
  Terms indices(llvm::ArrayRef<mlir::OpFoldResult> values);

  Terms sizes(mlir::Value tensor);
  /// The elements of a tensor of rank 1 and static size, as indices.
  Terms elements(mlir::Value tensor);
  Term product(llvm::ArrayRef<Term> factors);
  Term isWithin(Term position, Term size);

  /// Fails the call unless the condition holds. `{0}` and so on in the message stand for `values`.
  void check(Term condition, const llvm::Twine &message, llvm::ArrayRef<Term> values = {});
  void checkEqual(Term expected, Term found, const llvm::Twine &what);

  /// `sizes` has one for each dimension, also the static ones.
  mlir::Value empty(mlir::Type type, llvm::ArrayRef<Term> sizes);
  mlir::Value reshape(mlir::Value tensor, mlir::Type type, llvm::ArrayRef<Term> sizes);

  using Body = llvm::function_ref<mlir::Value(mlir::ValueRange)>;
  /// A loop nest with one result. `body` takes an element of each input, then of `initial`. The
  /// last map is that of `initial`, and the loops that it leaves out are reductions.
  mlir::Value loops(mlir::ValueRange inputs, mlir::Value initial,
                    llvm::ArrayRef<mlir::AffineMap> maps, Body body);
  /// A tensor whose `body` takes the position of an element.
  mlir::Value generate(mlir::Type type, llvm::ArrayRef<Term> sizes, Body body);
  /// A tensor of one element, under a shape of ones.
  mlir::Value single(mlir::Value scalar, int64_t rank);

  /// An `scf.if` with one result.
  mlir::Value branch(Term condition, llvm::function_ref<mlir::Value()> ifTrue,
                     llvm::function_ref<mlir::Value()> ifFalse);
  /// Copies the ops of a block, and returns what its terminator yields.
  llvm::SmallVector<mlir::Value> evaluate(mlir::Block &block, mlir::ValueRange arguments);

  /// Erases the op. Rewrites end with `return rewriter.replace(...)`.
  mlir::LogicalResult replace(mlir::ValueRange results);
  /// For ops that StableHLO has too, and whose lowering comes next.
  mlir::LogicalResult becomeStablehlo(llvm::StringRef name, mlir::ValueRange operands,
                                      llvm::ArrayRef<mlir::NamedAttribute> attributes = {});
  /// The same for a custom call that names a layer.
  mlir::LogicalResult becomeLayer(llvm::StringRef name, mlir::ValueRange operands,
                                  mlir::NamedAttribute option);
  /// Starts an error about the op.
  mlir::InFlightDiagnostic refuse();

private:
  mlir::Operation *op_;
};

llvm::SmallVector<mlir::Value> valuesOf(llvm::ArrayRef<Term> terms);
mlir::RankedTensorType tensorType(mlir::Value tensor);
mlir::Type elementType(mlir::Value tensor);

/// Visits the ops that `root` has now, inner ones first, and rewrites those that are wanted.
mlir::LogicalResult
rewriteEach(mlir::Operation *root, llvm::function_ref<bool(mlir::Operation *)> isWanted,
            llvm::function_ref<mlir::LogicalResult(Rewriter &, mlir::Operation *)> rewrite);

/// Rewrites by the name of their op.
class Rewrites {
public:
  using Rewrite = std::function<mlir::LogicalResult(Rewriter &, mlir::Operation *)>;

  void add(llvm::StringRef name, Rewrite rewrite) { byName_[name] = std::move(rewrite); }

  template <typename Op>
  void add(mlir::LogicalResult (*rewrite)(Rewriter &, Op)) {
    add(Op::getOperationName(), [rewrite](Rewriter &rewriter, mlir::Operation *op) {
      return rewrite(rewriter, mlir::cast<Op>(op));
    });
  }

  /// `rewriteEach` for the ops that are listed.
  mlir::LogicalResult apply(mlir::Operation *root) const;

private:
  llvm::StringMap<Rewrite> byName_;
};

void addShapeRewrites(Rewrites &rewrites);
void addAffineRewrites(Rewrites &rewrites);
void addScalarRewrites(Rewrites &rewrites);
void addConversionRewrites(Rewrites &rewrites);
void addTensorRewrites(Rewrites &rewrites);
void addTorchRewrites(Rewrites &rewrites);
void registerTorchDialect(mlir::DialectRegistry &registry);

/// Turns any structured op into a `linalg.generic` of the graph form, with its sizes checked.
mlir::LogicalResult rewriteStructuredOp(Rewriter &rewriter, mlir::linalg::LinalgOp op);
/// Replaces each `cf.assert` in the body, at any depth, by a check in front of the nest.
void moveAssertionsToHost(mlir::linalg::GenericOp nest);
/// For an op of arith, math or complex on tensors.
mlir::LogicalResult rewriteElementwiseOp(Rewriter &rewriter, mlir::Operation *op);
/// Makes a slice that drops dimensions into one that does not, and a reshape.
mlir::LogicalResult keepRank(Rewriter &rewriter, mlir::tensor::ExtractSliceOp op);
mlir::LogicalResult rewriteFromElements(Rewriter &rewriter, mlir::tensor::FromElementsOp op);

/// Host code computes on integers only. This moves all else to tensors of rank 0.
void boxScalars(mlir::Operation *function);

/// Whether `op` runs once for each element of some tensor, rather than on the host.
bool isPerElement(mlir::Operation *op);

} // namespace tegula::linalg_input
