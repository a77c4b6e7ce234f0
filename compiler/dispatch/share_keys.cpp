// One token's attention has a tile for each head of keys, which is too few for many cores however
// long the context is. So its keys are cut into parts. Each tile leaves its running totals in
// memory that all share, and the one that finishes last merges them.
//
// That memory has to be planned, so it becomes two more results of the kernel (`keyParts` in
// ir/dialect/kernels.h). The kernel's ops stay as they are, and so does its meaning.
#include "compiler/dispatch/dispatch.h"
#include "compiler/ir/analysis/softmax.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/schedule/cpu/attention.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

void addResults(func::FuncOp kernel, tg::DispatchOp dispatch, RankedTensorType counters,
                RankedTensorType totals) {
  Operation *end = kernel.front().getTerminator();
  ImplicitLocOpBuilder builder(kernel.getLoc(), end);
  Value empty = tensor::EmptyOp::create(builder, totals, ValueRange());
  end->insertOperands(end->getNumOperands(),
                      {kernel.front().addArgument(counters, kernel.getLoc()), empty});
  kernel.setType(
      builder.getFunctionType(kernel.front().getArgumentTypes(), end->getOperandTypes()));
  setUpdatedArgument(kernel, kernel.getNumResults() - 2, kernel.getNumArguments() - 1);

  builder.setInsertionPoint(dispatch);
  SmallVector<Value> arguments(dispatch.getArguments());
  arguments.push_back(arith::ConstantOp::create(builder, builder.getZeroAttr(counters)));
  auto longer = tg::DispatchOp::create(builder, dispatch.getLoc(), kernel.getResultTypes(),
                                       kernel.getName(), arguments, dispatch.getSizes());
  dispatch.replaceAllUsesWith(longer.getResults().drop_back(2));
  dispatch.erase();
}

void shareKeysOf(func::FuncOp kernel, tg::DispatchOp dispatch, const Machine &machine) {
  IndexSpace space;
  SmallVector<Operation *> ops(llvm::make_pointer_range(kernel.front()));
  const auto *seed = llvm::find_if(ops, [](Operation *op) { return op->hasAttr(kSeedAttr); });
  std::optional<Attention> attention =
      seed == ops.end() ? std::nullopt : matchAttention(space, ops, *seed);
  if (!attention)
    return;

  const Contraction &scoring = attention->scoring;
  cpu::AttentionFacts facts{.batch = staticExtent(attention->scores, scoring.batchLoops),
                            .queries = staticExtent(attention->scores, scoring.rows.loops),
                            .keys = staticExtent(attention->scores, scoring.columns.loops),
                            .isSoftmax = findSoftmax(*attention).has_value()};
  int64_t parts = cpu::partsOfKeys(machine, facts);
  if (parts == 1)
    return;

  Builder builder(kernel);
  int64_t batch = facts.batch.value_or(0);
  int64_t columns = staticExtent(attention->mixing, attention->values.loops).value_or(0);
  addResults(kernel, dispatch, RankedTensorType::get({batch}, builder.getI32Type()),
             RankedTensorType::get({batch, parts, facts.queries.value_or(0), kPartHeader + columns},
                                   builder.getF64Type()));
  setKeyParts(kernel, parts);
}

} // namespace

// Equal kernels have not been merged yet, so each has one dispatch.
LogicalResult shareKeys(ModuleOp module, const Machine &machine) {
  SymbolTable symbols(module);
  module.walk([&](tg::DispatchOp dispatch) {
    auto kernel = symbols.lookup<func::FuncOp>(dispatch.getKernel());
    if (!machine.isGpu() && kernelKind(kernel) == KernelKind::Attention && keyParts(kernel) == 1)
      shareKeysOf(kernel, dispatch, machine);
  });
  return success();
}

} // namespace tegula
