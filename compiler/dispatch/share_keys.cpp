// One token's attention has a tile for each head of keys, which is too few for many cores however
// long the context is. So its keys are cut into parts. Each tile leaves its running totals in
// memory that all share, and the one that finishes last merges them.
//
// That memory has to be planned, so it becomes two more results of the kernel (`keyParts` in
// ir/dialect/kernels.h). The kernel's ops stay as they are, and so does its meaning.
//
// A GPU's tiles cannot wait for each other, so there a second kernel merges the parts
// (ir/dialect/key_parts.h).
#include "compiler/dispatch/dispatch.h"
#include "compiler/ir/analysis/softmax.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/key_parts.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/schedule/cpu/attention.h"
#include "compiler/schedule/gpu/attention.h"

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

/// Multiplies sizes of a kernel, within it or beside its dispatch.
Value productOf(ImplicitLocOpBuilder &builder, ArrayRef<Value> sizes, int64_t factor,
                tg::DispatchOp dispatch = nullptr) {
  Value product = arith::ConstantIndexOp::create(builder, factor);
  for (Value size : sizes) {
    if (auto argument = dyn_cast<BlockArgument>(size); argument && dispatch)
      size = dispatch.getArguments()[argument.getArgNumber()];
    else if (auto multiply = size.getDefiningOp<arith::MulIOp>(); multiply && dispatch)
      size = productOf(builder, {multiply.getLhs(), multiply.getRhs()}, 1, dispatch);
    else if (dispatch)
      size = builder.clone(*size.getDefiningOp())->getResult(0);
    product = arith::MulIOp::create(builder, product, size);
  }
  return product;
}

/// The batches of the scores, as a constant times the kernel's dynamic sizes.
struct Batches {
  int64_t factor = 1;
  SmallVector<Value> sizes;
};

Batches batchesOf(const Attention &attention) {
  Batches batches;
  OpOperand &scores = *linalg::GenericOp(attention.scores).getDpsInitOperand(0);
  for (unsigned loop : attention.scoring.batchLoops) {
    OpFoldResult size = knownSize(scores.get(), dimensionAlong(scores, loop).value_or(0));
    if (std::optional<int64_t> number = getConstantIntValue(size))
      batches.factor *= *number;
    else
      batches.sizes.push_back(cast<Value>(size));
  }
  return batches;
}

void splitInTwo(func::FuncOp kernel, tg::DispatchOp dispatch, const Attention &attention,
                const Machine &machine, SymbolTable &symbols) {
  // A guess at a dynamic number of sequences.
  constexpr int64_t kAssumedSequences = 2;
  Batches batches = batchesOf(attention);
  bool isDynamic = !batches.sizes.empty();
  StaticSize queries = staticExtent(attention.scores, attention.scoring.rows.loops);
  int64_t columns = staticExtent(attention.mixing, attention.values.loops).value_or(0);
  int64_t parts =
      gpu::partsOfKeys(machine, batches.factor * (isDynamic ? kAssumedSequences : 1), queries,
                       staticExtent(attention.scores, attention.scoring.columns.loops));
  if (parts == 1 || !findSoftmax(attention, Roundings::LeftOut))
    return;
  auto meeting = RankedTensorType::get({isDynamic ? ShapedType::kDynamic : batches.factor, parts,
                                        queries.value_or(0), columns + kPartFields},
                                       attention.weights.factor.getType());

  func::FuncOp merging = kernel.clone();
  merging.setName((kernel.getName() + "_merge").str());
  symbols.insert(merging, std::next(kernel->getIterator()));
  merging.front().addArgument(meeting, kernel.getLoc());
  ImplicitLocOpBuilder builder(kernel.getLoc(), kernel.front().getTerminator());
  merging.setType(
      builder.getFunctionType(merging.front().getArgumentTypes(), merging.getResultTypes()));
  merging->setAttr(kMergesPartsAttr, builder.getUnitAttr());

  auto sizesOfMeeting = [&](tg::DispatchOp beside) {
    return isDynamic ? SmallVector<Value>{productOf(builder, batches.sizes, batches.factor, beside)}
                     : SmallVector<Value>();
  };
  Value empty = tensor::EmptyOp::create(builder, meeting, sizesOfMeeting(nullptr));
  kernel.front().getTerminator()->setOperands(empty);
  kernel.setType(builder.getFunctionType(kernel.getArgumentTypes(), meeting));
  kernel->setAttr(kWritesPartsAttr, builder.getUnitAttr());

  builder.setInsertionPoint(dispatch);
  auto first = tg::DispatchOp::create(builder, dispatch.getLoc(), meeting, kernel.getName(),
                                      dispatch.getArguments(), sizesOfMeeting(dispatch));
  dispatch.getArgumentsMutable().append(first.getResult(0));
  dispatch.setKernel(merging.getName());
}

void shareKeysOf(func::FuncOp kernel, tg::DispatchOp dispatch, const Machine &machine,
                 SymbolTable &symbols) {
  IndexSpace space;
  std::optional<Attention> attention = matchAttention(space, kernel.front());
  if (!attention)
    return;
  if (machine.isGpu())
    return splitInTwo(kernel, dispatch, *attention, machine, symbols);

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
  SmallVector<tg::DispatchOp> dispatches;
  module.walk([&](tg::DispatchOp dispatch) { dispatches.push_back(dispatch); });
  for (tg::DispatchOp dispatch : dispatches) {
    auto kernel = symbols.lookup<func::FuncOp>(dispatch.getKernel());
    bool isShared = keyParts(kernel) > 1 || kernel->hasAttr(kWritesPartsAttr) ||
                    kernel->hasAttr(kMergesPartsAttr);
    if (kernelKind(kernel) == KernelKind::Attention && !isShared)
      shareKeysOf(kernel, dispatch, machine, symbols);
  }
  return success();
}

} // namespace tegula
