#include "compiler/dispatch/dispatch.h"
#include "compiler/dispatch/expressions.h"
#include "compiler/dispatch/fusion_plan.h"
#include "compiler/dispatch/kernel_kinds.h"
#include "compiler/dispatch/ramps.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace tegula {
namespace {

Value emptyLike(Value tensor, Operation *before) {
  OpBuilder builder(before);
  return tensor::EmptyOp::create(builder, before->getLoc(), tensor.getType(),
                                 dynamicSizesOf(builder, tensor));
}

/// A tensor whose elements nobody reads, or that has none, need not be computed.
void cutUnreadTensors(Operation *op) {
  if (isa<linalg::GenericOp>(op)) {
    SmallVector<OpOperand *> read = mappedOperands(op);
    for (OpOperand &operand : op->getOpOperands())
      if (isa<RankedTensorType>(operand.get().getType()) && !llvm::is_contained(read, &operand) &&
          !operand.get().getDefiningOp<tensor::EmptyOp>())
        operand.set(emptyLike(operand.get(), op));
  }
  for (Value result : op->getResults())
    if (llvm::is_contained(cast<RankedTensorType>(result.getType()).getShape(), 0))
      result.replaceAllUsesWith(emptyLike(result, op));
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

bool isExpandingView(Operation *op) {
  auto generic = dyn_cast_or_null<linalg::GenericOp>(op);
  return generic && costOf(op) == Cost::Free && !isReduction(op) && !op->hasAttr(kStoredAttr) &&
         llvm::none_of(generic.getDpsInputOperands(), [&](OpOperand *input) {
           return generic.getMatchingIndexingMap(input).isPermutation();
         });
}

/// Fusion stays within a block. A broadcast or a view of packed weights from outside a loop would
/// be written out in full, so its readers get a copy of their own.
void copyViewsIn(Block &block) {
  SmallVector<Operation *> readers = llvm::filter_to_vector(
      llvm::make_pointer_range(block), [](Operation *op) { return kindOfSeed(op); });
  while (!readers.empty()) {
    Operation *reader = readers.pop_back_val();
    reader->walk([&](Operation *inner) {
      for (OpOperand &use : inner->getOpOperands()) {
        auto view = dyn_cast<OpResult>(use.get());
        if (!view || view.getParentBlock() == &block || !isExpandingView(view.getOwner()))
          continue;
        readers.push_back(OpBuilder(reader).clone(*view.getOwner()));
        use.set(readers.back()->getResult(view.getResultNumber()));
      }
    });
  }
}

void prepare(Block &block) {
  copyViewsIn(block);

  Operation *firstWork = nullptr;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (kindOfSeed(&op))
      cutUnreadTensors(&op);
    if (!isa<arith::ConstantOp>(op))
      firstWork = firstWork ? firstWork : &block.front();
    else if (firstWork)
      op.moveBefore(firstWork);
  }
  eraseDeadOps(block);
}

void collectHostBlocks(Block &block, SmallVector<Block *> &blocks) {
  blocks.push_back(&block);
  for (Operation &op : block)
    if (!kindOfSeed(&op))
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          collectHostBlocks(inner, blocks);
}

/// Whether the kernel gets its own copy of the op that makes `value`, rather than an argument.
/// Products of sizes are copied so that the kernel can cancel them.
bool isCopiedIn(Value value) {
  if (auto constant = value.getDefiningOp<arith::ConstantOp>())
    return !isa<RankedTensorType>(value.getType()) || isa<SplatElementsAttr>(constant.getValue());
  return value.getDefiningOp<tensor::EmptyOp>() ||
         (value.getDefiningOp<arith::MulIOp>() && value.getType().isIndex());
}

/// Appends a planned kernel to the module, and makes the users of its results use the dispatch. The
/// original ops stay, because later kernels may need copies of them.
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

LogicalResult formDispatches(ModuleOp module, const FusionOptions &options) {
  if (options.fuses && options.computesMasks)
    computeRamps(module);

  SymbolTable hostNames(module);
  int64_t kernelCount = 0;
  auto nameFor = [&](KernelKind kind) {
    std::string name;
    while (name.empty() || hostNames.lookup(name))
      name = (kernelKindName(kind) + "_" + Twine(kernelCount++)).str();
    return name;
  };

  for (func::FuncOp function : hostFunctionsOf(module)) {
    SmallVector<Block *> blocks;
    collectHostBlocks(function.front(), blocks);

    // Inner blocks go first. What they copy into kernels from around them is then not needed there.
    for (Block *block : llvm::reverse(blocks)) {
      prepare(*block);
      for (const FusedKernel &fused : planFusion(*block, options))
        Outliner(fused).run(module, nameFor(fused.kind));
      eraseDeadOps(*block);
    }
  }
  return success();
}

} // namespace tegula
