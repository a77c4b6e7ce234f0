// Boxing a scalar gives it the type of a tensor of rank 0. An op that wanted the scalar then
// extracts it, inside a loop nest of its own if it stood in host code.
#include "compiler/import/linalg/rewriter.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula::linalg_input {
namespace {

bool isFloating(Type type) {
  return isa<FloatType, ComplexType>(type);
}

bool isScalar(Type type) {
  return isFloating(type) || type.isIntOrIndex();
}

class Boxer {
public:
  void run(func::FuncOp function);

private:
  void visit(Operation *op);
  void box(Value value);
  void unboxOperands(Operation *op);
  void wrap(Operation *op);

  DenseSet<Value> boxed_;
};

void Boxer::box(Value value) {
  value.setType(RankedTensorType::get({}, value.getType()));
  boxed_.insert(value);
}

void Boxer::unboxOperands(Operation *op) {
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands()) {
    if (!boxed_.contains(operand.get()))
      continue;
    SplatElementsAttr splat;
    if (matchPattern(operand.get(), m_Constant(&splat)) && isa<FloatType>(splat.getElementType()))
      operand.set(
          arith::ConstantOp::create(builder, op->getLoc(), splat.getSplatValue<FloatAttr>()));
    else
      operand.set(tensor::ExtractOp::create(builder, op->getLoc(), operand.get(), ValueRange()));
  }
}

void Boxer::wrap(Operation *op) {
  Rewriter rewriter(op);
  SmallVector<Value> results;
  for (OpResult result : op->getResults()) {
    auto type = RankedTensorType::get({}, result.getType());
    FloatAttr constant;
    Value tensor = matchPattern(result, m_Constant(&constant))
                       ? arith::ConstantOp::create(rewriter, DenseElementsAttr::get(type, constant))
                       : rewriter.generate(type, {}, [&](ValueRange) {
                           Operation *copy = rewriter.clone(*op);
                           unboxOperands(copy);
                           return copy->getResult(result.getResultNumber());
                         });
    if (isFloating(result.getType()))
      boxed_.insert(results.emplace_back(tensor));
    else
      results.push_back(tensor::ExtractOp::create(rewriter, tensor, ValueRange()));
  }
  (void)rewriter.replace(results);
}

void Boxer::visit(Operation *op) {
  if (isPerElement(op)) {
    unboxOperands(op);
    return;
  }

  if (isa_and_present<scf::SCFDialect>(op->getDialect())) {
    SmallVector<Value> values = op->getResults();
    for (Region &region : op->getRegions())
      llvm::append_range(values, region.getArguments());
    for (Value value : values)
      if (isFloating(value.getType()))
        box(value);
    return;
  }

  // The host has no `math`, not even on integers.
  bool needsKernel = op->getName().getDialectNamespace() == "math" ||
                     llvm::any_of(op->getResultTypes(), isFloating) ||
                     llvm::any_of(op->getOperands(), [&](Value x) { return boxed_.contains(x); });
  if (needsKernel && op->getNumResults() != 0 && op->getNumRegions() == 0 &&
      llvm::all_of(op->getResultTypes(), isScalar))
    wrap(op);
}

void Boxer::run(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });

  // A caller passes only tensors, so here integers are boxed too.
  Operation *end = function.front().getTerminator();
  Rewriter prologue(&function.front().front());
  for (BlockArgument argument : function.getArguments()) {
    if (isFloating(argument.getType())) {
      box(argument);
    } else if (isScalar(argument.getType())) {
      argument.setType(RankedTensorType::get({}, argument.getType()));
      auto extract = tensor::ExtractOp::create(prologue, argument, ValueRange());
      argument.replaceAllUsesExcept(extract, extract);
    }
  }

  for (Operation *op : ops)
    visit(op);

  Rewriter epilogue(end);
  SmallVector<Type> results(function.getResultTypes());
  for (auto [result, type] : llvm::zip(end->getOpOperands(), results)) {
    if (isScalar(result.get().getType()))
      result.set(epilogue.single(result.get(), 0));
    if (isScalar(type))
      type = RankedTensorType::get({}, type);
  }
  function.setFunctionType(
      function.getFunctionType().clone(function.front().getArgumentTypes(), results));
}

} // namespace

void boxScalars(Operation *function) {
  Boxer().run(cast<func::FuncOp>(function));
}

} // namespace tegula::linalg_input
