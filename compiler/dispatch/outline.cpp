#include "compiler/dispatch/outline.h"

#include "compiler/dispatch/expressions.h"
#include "compiler/dispatch/kernel_kinds.h"
#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace tegula {
namespace {

/// Whether the kernel gets its own copy of the op that makes `value`, rather than an argument.
/// Products of sizes are copied so that the kernel can cancel them.
bool isCopiedIn(Value value) {
  if (auto constant = value.getDefiningOp<arith::ConstantOp>())
    return !isa<RankedTensorType>(value.getType()) || isa<SplatElementsAttr>(constant.getValue());
  return value.getDefiningOp<tensor::EmptyOp>() ||
         (value.getDefiningOp<arith::MulIOp>() && value.getType().isIndex());
}

class Outliner {
public:
  explicit Outliner(const FusedKernel &fused)
      : fused_(fused), body_(new Block()), inside_(fused.seed->getContext()), host_(fused.anchor) {
    inside_.setInsertionPointToEnd(body_);
  }

  void run(ModuleOp module, StringRef name) {
    // Ops are copied as they are needed, from the results back. The kernel then does not depend on
    // where they stood in the program, and equal layers give equal kernels.
    ValueRange results = fused_.results.getArrayRef();
    SmallVector<Value> returned =
        llvm::map_to_vector(results, [&](Value result) { return bringIn(result); });
    Location location = fused_.seed->getLoc();
    func::ReturnOp::create(inside_, location, returned);

    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto kernel = func::FuncOp::create(
        builder, location, name,
        builder.getFunctionType(body_->getArgumentTypes(), results.getTypes()));
    kernel.getBody().push_back(body_);
    kernel.setPrivate();
    setKernelKind(kernel, fused_.kind);
    for (auto [result, argument] : llvm::enumerate(updatedArguments_))
      setUpdatedArgument(kernel, result, argument);

    SmallVector<Value> sizes;
    for (Value result : results)
      llvm::append_range(sizes, dynamicSizesOf(host_, result));
    auto dispatch =
        tg::DispatchOp::create(host_, location, results.getTypes(), name, arguments_, sizes);
    for (auto [result, dispatched] : llvm::zip_equal(results, dispatch.getResults()))
      result.replaceAllUsesWith(dispatched);
  }

private:
  Operation *copy(Operation *op) {
    forEachInput(op, [&](Value input) { bringIn(input); });
    return inside_.clone(*op, copies_);
  }

  /// A tensor that is overwritten is an argument of its own, even if the kernel also reads it.
  void copySeed() {
    SmallVector<Value> inner;
    for (OpOperand &target : updatedOperands(fused_.seed)) {
      updatedArguments_.push_back(arguments_.size());
      inner.push_back(addArgument(target.get()));
    }

    // Until the copy is made, the seed's targets are the new arguments, which need no bringing in.
    SmallVector<Value> outer;
    for (auto [target, argument] : llvm::zip_equal(updatedOperands(fused_.seed), inner)) {
      outer.push_back(target.get());
      target.set(argument);
      copies_.map(argument, argument);
    }
    copy(fused_.seed)->setAttr(kSeedAttr, inside_.getUnitAttr());
    for (auto [target, original] : llvm::zip_equal(updatedOperands(fused_.seed), outer))
      target.set(original);
  }

  Value bringIn(Value value) {
    if (copies_.contains(value))
      return copies_.lookup(value);

    Operation *op = value.getDefiningOp();
    if (op == fused_.seed)
      copySeed();
    else if (fused_.ops.contains(op) || isCopiedIn(value))
      copy(op);
    else
      copies_.map(value, addArgument(value));
    return copies_.lookup(value);
  }

  Value addArgument(Value value) {
    arguments_.push_back(value);
    Value argument = body_->addArgument(value.getType(), value.getLoc());

    // A tensor of unknown sizes is only ever read through a reshape, which has them.
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type || type.hasStaticShape() || !llvm::all_of(llvm::seq(type.getRank()), [&](int64_t at) {
          return bool(knownSize(value, at));
        }))
      return argument;
    SmallVector<Value> sizes = llvm::map_to_vector(dynamicSizesOf(host_, value),
                                                   [&](Value size) { return bringIn(size); });
    return tg::ReshapeOp::create(inside_, value.getLoc(), type, argument, sizes);
  }

  const FusedKernel &fused_;
  Block *body_;
  OpBuilder inside_;
  OpBuilder host_;
  IRMapping copies_;
  SmallVector<Value> arguments_;
  SmallVector<unsigned> updatedArguments_;
};

} // namespace

void outlineKernel(const FusedKernel &fused, ModuleOp module, StringRef name) {
  Outliner(fused).run(module, name);
}

} // namespace tegula
