#include "compiler/dispatch/dispatch.h"
#include "compiler/dispatch/fusion_plan.h"
#include "compiler/dispatch/kernel_kinds.h"
#include "compiler/dispatch/outline.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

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
  return generic && costOf(op) == Cost::Free && !isReduction(op) &&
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

} // namespace

LogicalResult formDispatches(ModuleOp module, const FusionOptions &options) {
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
        outlineKernel(fused, module, nameFor(fused.kind));
      eraseDeadOps(*block);
    }
  }
  return success();
}

} // namespace tegula
